#include "runtime/reply/json_output.hpp"

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/base/utf8.hpp"

namespace thimble::core {

bool JsonOutput::put(std::string_view json) {
  return piece.add(json) && (!grammar || grammar->advance(json));
}

bool JsonOutput::put_content(Symbol symbol, Escapes escapes) {
  if (is_marker(symbol)) return false;
  const auto letter = static_cast<char>(symbol);
  switch (due_) {
    case Due::kEscapeLetter: return put_escape_letter(letter, escapes);
    case Due::kHexDigits: return put_hex_digit(letter);
    case Due::kRestOfCharacter: return put_byte_of_character(letter);
    case Due::kNothing: break;
  }
  if (letter == '\\' && escapes != Escapes::kNone) {
    due_ = Due::kEscapeLetter;
    return would_take('\\') || (escapes == Escapes::kPython && would_take('\''));
  }
  // A string with JSON's escapes has to use them.
  return (symbol >= ' ' || escapes != Escapes::kJson) && put_character(letter);
}

bool JsonOutput::put_character(char letter) {
  if (static_cast<uint8_t>(letter) >= 0x80) {
    size_ = 0;
    return put_byte_of_character(letter);
  }
  const size_t escape = std::string_view("\"\\\n\r\t").find(letter);
  if (escape != std::string_view::npos) return put("\\") && put({&"\"\\nrt"[escape], 1});
  return letter >= ' ' && put({&letter, 1});
}

bool JsonOutput::put_escape_letter(char letter, Escapes escapes) {
  due_ = letter == 'u' ? Due::kHexDigits : Due::kNothing;
  size_ = 0;
  if (letter == 'u' || kEscapeLetters.find(letter) != std::string_view::npos) {
    return put("\\") && put({&letter, 1});
  }
  if (escapes != Escapes::kPython) return false;
  return (letter == '\'' || put_character('\\')) && put_character(letter);
}

bool JsonOutput::put_hex_digit(char letter) {
  const bool is_surrogate = size_ == 1 && hex_value(so_far_[0]) == 0xD && hex_value(letter) >= 8;
  so_far_[size_++] = letter;
  if (size_ == so_far_.size()) due_ = Due::kNothing;
  return hex_value(letter) >= 0 && !is_surrogate && put({&letter, 1});
}

// The grammar sees each byte, but only a whole character is given out.
bool JsonOutput::put_byte_of_character(char letter) {
  so_far_[size_++] = letter;
  const std::string_view bytes(so_far_.data(), size_);
  const Utf8Char::Kind kind = read_utf8(bytes, 0).kind;
  if (kind == Utf8Char::Kind::kInvalid || (grammar && !grammar->advance({&letter, 1})))
    return false;
  due_ = kind == Utf8Char::Kind::kWhole ? Due::kNothing : Due::kRestOfCharacter;
  return kind != Utf8Char::Kind::kWhole || piece.add(bytes);
}

Lookahead JsonOutput::plain_content() const {
  Lookahead ahead;
  if (!is_between_characters()) return ahead;
  if (grammar) {
    ahead = grammar->lookahead();
  } else {
    ahead.is_plain_ascii.fill(true);
    ahead.is_plain_beyond_ascii = true;
    ahead.plain_room = kMaxTokenBytes;
  }
  std::fill_n(ahead.is_plain_ascii.begin(), ' ', false);
  for (const char letter : {'"', '\'', '\\'})
    ahead.is_plain_ascii[static_cast<size_t>(letter)] = false;
  return ahead;
}

}  // namespace thimble::core
