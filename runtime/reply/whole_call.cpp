#include "runtime/reply/whole_call.hpp"

#include <algorithm>
#include <array>

#include "runtime/base/json.hpp"
#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

// Counts every byte, and stores those that fit.
struct TextSink {
  std::span<char> room;
  size_t size = 0;

  void add(std::string_view text) {
    if (size + text.size() <= room.size()) std::ranges::copy(text, room.data() + size);
    size += text.size();
  }
  [[nodiscard]] Status check_fit() const {
    if (size <= room.size()) return {};
    return {THIMBLE_BUFFER_TOO_SMALL, "the buffer has too few bytes", size, room.size()};
  }
};

}  // namespace

Status read_whole_call(const Vocabulary& vocabulary, const ReplyRules& rules,
                       std::span<const Token> reply, uint32_t number, std::span<char> buffer,
                       thimble_call& call) {
  ReplyReader reader(rules);
  const CallReader& calls = reader.calls();
  std::array<char, kMaxTokenBytes> piece;
  TextSink sink{buffer};
  size_t arguments_start = 0;
  for (const Token token : reply) {
    if (calls.ended_count() > number || !reader.read(vocabulary, token, {nullptr, piece.data()}))
      break;
    if (calls.begun_count() <= number) continue;
    if (sink.size == 0) {
      call.tool = calls.tool();
      call.name = rules.calls.tools[call.tool].name;
      for (const char* text : {R"({"name": ")", call.name, R"(", "arguments": )"}) sink.add(text);
      arguments_start = sink.size;
    }
    sink.add({piece.data(), calls.arguments_size()});
  }
  if (calls.ended_count() <= number) {
    return invalid(sink.size > 0 ? "the call was cut short"
                                 : "the reply has no call of that number");
  }
  call.arguments_size = sink.size - arguments_start;
  sink.add("}");
  THIMBLE_TRY(sink.check_fit());
  call.arguments = buffer.data() + arguments_start;
  call.message = {THIMBLE_ROLE_CALL, buffer.data(), sink.size};
  return {};
}

Status write_argument_text(std::string_view arguments, std::string_view name,
                           std::span<char> text) {
  Json all;
  if (!Json::parse(arguments, all)) return invalid("the call's arguments are not JSON");
  const Json value = all[name];
  if (!value.present()) return invalid("the call has no argument of that name");
  TextSink sink{text};
  if (!value.is_string()) sink.add(value.text());
  for (JsonCharacters characters = value.characters(); !characters.at_end();) {
    const uint32_t code = characters.next();
    if (code == 0) return invalid("the argument has a NUL character, which would cut it short");
    std::array<char, 4> bytes{};
    write_utf8(code, bytes.data());
    sink.add({bytes.data(), utf8_size(code)});
  }
  const char end = '\0';
  sink.add({&end, 1});
  return sink.check_fit();
}

}  // namespace thimble::core
