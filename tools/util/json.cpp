#include "tools/util/json.hpp"

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <cmath>
#include <iostream>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

void write(std::ostream& out, const json::value& value, bool exact) {
  const char* separator = "";
  if (const json::object* object = value.if_object()) {
    out << '{';
    for (const auto& member : *object) {
      out << std::exchange(separator, ", ") << json::serialize(member.key()) << ": ";
      write(out, member.value(), exact);
    }
    out << '}';
  } else if (const json::array* array = value.if_array()) {
    out << '[';
    for (const json::value& item : *array)
      write(out << std::exchange(separator, ", "), item, exact);
    out << ']';
  } else if (const std::string_view written = written_number(value); exact && !written.empty()) {
    out << written;
  } else if (const double* number = value.if_double()) {
    std::array<char, 32> text{};
    if (exact) {
      std::to_chars(text.data(), &text.back(), *number);
    } else {
      std::to_chars(text.data(), &text.back(), *number, std::chars_format::general, 9);
    }
    out << (std::isfinite(*number) ? text.data() : "null");
  } else {
    out << json::serialize(value);
  }
}

}  // namespace

void JsonView::refuse(std::string_view why) const { fail(place_, ' ', why); }

void JsonView::expected(std::string_view kind) const {
  refuse(present() ? join("must be ", kind) : "is missing");
}

JsonView JsonView::operator[](std::string_view key) const {
  if (present() && !value_->is_object()) expected("an object");
  return {present() ? value_->get_object().if_contains(key) : nullptr,
          place_ + (place_.ends_with(':') ? " " : ".") + std::string(key)};
}

std::string_view JsonView::string() const {
  if (!is_string()) expected("a string");
  return value_->get_string();
}

double JsonView::number() const {
  if (!present() || !value_->is_number() || !std::isfinite(value_->to_number<double>())) {
    expected("a number");
  }
  return value_->to_number<double>();
}

uint64_t JsonView::count(uint64_t most) const {
  const double value = number();
  if (value < 0 || value > static_cast<double>(most) || value != std::floor(value)) {
    expected(join("a whole number from 0 to ", most));
  }
  return static_cast<uint64_t>(value);
}

bool JsonView::flag(bool otherwise) const {
  if (!present()) return otherwise;
  if (!value_->is_bool()) expected("true or false");
  return value_->get_bool();
}

std::vector<JsonView> JsonView::items() const {
  std::vector<JsonView> items;
  if (!present()) return items;
  if (!is_array()) expected("a list");
  for (const json::value& item : value_->get_array()) {
    items.emplace_back(&item, place_ + '[' + std::to_string(items.size()) + ']');
  }
  return items;
}

std::vector<std::pair<std::string_view, JsonView>> JsonView::members() const {
  std::vector<std::pair<std::string_view, JsonView>> members;
  if (!present()) return members;
  if (!value_->is_object()) expected("an object");
  for (const auto& member : value_->get_object()) {
    members.emplace_back(member.key(), (*this)[member.key()]);
  }
  return members;
}

JsonDocument::JsonDocument(std::string_view text, std::string name)
    : parsed_(text), name_(std::move(name)) {
  refuse_lfs_pointer(std::as_bytes(std::span(text)), name_);
  if (parsed_.error()) {
    fail(name_, ": it is not valid JSON (", parsed_.error().message(), " on line ",
         1 + std::ranges::count(text.substr(0, parsed_.read_bytes()), '\n'), ")");
  }
  if (!parsed_.root().is_object()) fail(name_, ": it is not a JSON object");
}

JsonDocument JsonDocument::read(const Path& path) {
  // The largest published tokenizer has a quarter of this.
  constexpr uintmax_t kLargest = uintmax_t{128} << 20U;
  std::error_code unknown;
  if (const uintmax_t size = std::filesystem::file_size(path, unknown);
      !unknown && size > kLargest) {
    fail(path.string(), ": it is too large for a JSON file, at ", size, " bytes");
  }
  return {read_text(path, LineEnds::kKeep), path.string()};
}

JsonDocument JsonDocument::read_if_present(const Path& path) {
  return std::filesystem::exists(path) ? read(path) : JsonDocument("{}", path.string());
}

std::string json_text(const json::value& value) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  write(out, value, true);
  return out.str();
}

void print_json(const json::value& value) {
  write(std::cout, value, false);
  std::cout << '\n' << std::flush;
}

}  // namespace thimble::tools
