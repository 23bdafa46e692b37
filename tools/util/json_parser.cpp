#include "tools/util/json_parser.hpp"

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/value_stack.hpp>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

namespace thimble::tools {
namespace {

using boost::system::error_code;

// Every value points to the memory resource of its document, so that is where the texts are kept.
class WrittenNumbers : public json::memory_resource {
 public:
  std::map<const json::value*, std::string> texts;

 private:
  void* do_allocate(size_t bytes, size_t /*alignment*/) override { return ::operator new(bytes); }
  void do_deallocate(void* memory, size_t /*bytes*/, size_t /*alignment*/) override {
    ::operator delete(memory);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

// Builds the tree. In place of each double it puts the number of its text in `numbers`.
struct Builder {
  static constexpr size_t max_object_size = json::object::max_size();
  static constexpr size_t max_array_size = json::array::max_size();
  static constexpr size_t max_key_size = json::string::max_size();
  static constexpr size_t max_string_size = json::string::max_size();

  using Text = json::string_view;

  static bool on_document_begin(error_code& /*error*/) { return true; }
  static bool on_document_end(error_code& /*error*/) { return true; }
  static bool on_object_begin(error_code& /*error*/) { return true; }
  static bool on_array_begin(error_code& /*error*/) { return true; }
  static bool on_comment_part(Text /*text*/, error_code& /*error*/) { return true; }
  static bool on_comment(Text /*text*/, error_code& /*error*/) { return true; }
  // The whole text is given at once, so only a number that ends it comes in parts.
  static bool on_number_part(Text /*text*/, error_code& /*error*/) { return true; }

  bool on_object_end(size_t size, error_code& /*error*/) { return stack.push_object(size), true; }
  bool on_array_end(size_t size, error_code& /*error*/) { return stack.push_array(size), true; }
  bool on_key_part(Text text, size_t /*size*/, error_code& /*error*/) {
    return stack.push_chars(text), true;
  }
  bool on_key(Text text, size_t /*size*/, error_code& /*error*/) {
    return stack.push_key(text), true;
  }
  bool on_string_part(Text text, size_t /*size*/, error_code& /*error*/) {
    return stack.push_chars(text), true;
  }
  bool on_string(Text text, size_t /*size*/, error_code& /*error*/) {
    return stack.push_string(text), true;
  }
  bool on_int64(int64_t number, Text /*text*/, error_code& /*error*/) {
    return stack.push_int64(number), true;
  }
  bool on_uint64(uint64_t number, Text /*text*/, error_code& /*error*/) {
    return stack.push_uint64(number), true;
  }
  bool on_double(double /*rough*/, Text text, error_code& /*error*/) {
    stack.push_double(static_cast<double>(numbers.size()));
    numbers.emplace_back(text);
    return true;
  }
  bool on_bool(bool flag, error_code& /*error*/) { return stack.push_bool(flag), true; }
  bool on_null(error_code& /*error*/) { return stack.push_null(), true; }

  json::value_stack stack;
  std::vector<std::string> numbers;
};

// The command never leaves the "C" locale, so the point is a point.
double nearest_double(const std::string& text) { return std::strtod(text.c_str(), nullptr); }

void fill_in(json::value& value, std::vector<std::string>& numbers, WrittenNumbers& written) {
  if (json::object* object = value.if_object()) {
    for (auto& member : *object) fill_in(member.value(), numbers, written);
  } else if (json::array* array = value.if_array()) {
    for (json::value& item : *array) fill_in(item, numbers, written);
  } else if (double* number = value.if_double()) {
    std::string& text = numbers[static_cast<size_t>(*number)];
    *number = nearest_double(text);
    written.texts[&value] = std::move(text);
  }
}

}  // namespace

ParsedJson::ParsedJson(std::string_view text, size_t max_depth)
    : memory_(std::make_unique<WrittenNumbers>()), root_(json::storage_ptr(memory_.get())) {
  json::parse_options options;
  options.max_depth = max_depth;
  json::basic_parser<Builder> parser(options);
  parser.handler().stack.reset(root_.storage());
  read_bytes_ = parser.write_some(false, text.data(), text.size(), error_);
  if (!error_ && read_bytes_ < text.size()) error_ = json::error::extra_data;
  if (error_) return;
  root_ = parser.handler().stack.release();
  fill_in(root_, parser.handler().numbers, static_cast<WrittenNumbers&>(*memory_));
}

std::string_view written_number(const json::value& value) {
  const auto* written = dynamic_cast<const WrittenNumbers*>(value.storage().get());
  if (written == nullptr || !value.is_double()) return {};
  const auto found = written->texts.find(&value);
  const bool is_as_parsed =
      found != written->texts.end() && nearest_double(found->second) == value.get_double();
  return is_as_parsed ? found->second : std::string_view();
}

}  // namespace thimble::tools
