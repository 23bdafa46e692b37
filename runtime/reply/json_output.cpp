#include "runtime/reply/json_output.hpp"

#include <algorithm>

#include "runtime/base/json.hpp"
#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

constexpr uint32_t kFirstHighSurrogate = 0xD800;
constexpr uint32_t kFirstLowSurrogate = 0xDC00;
constexpr uint32_t kLastSurrogate = 0xDFFF;
constexpr uint32_t kLastCharacter = 0x10FFFF;

uint32_t pair_of(uint32_t high, uint32_t low) {
  return 0x10000 + ((high & 0x3FFU) << 10U | (low & 0x3FFU));
}

// As JSON has it in a string, with an escape only where it needs one.
std::string_view spelling_of(uint32_t code, std::array<char, 6>& room) {
  const size_t escape = code < 0x80 && code != '/'
                            ? kEscapedCharacters.find(static_cast<char>(code))
                            : std::string_view::npos;
  if (escape != std::string_view::npos) {
    room = {'\\', kEscapeLetters[escape]};
    return {room.data(), 2};
  }
  if (code < ' ') {
    room = {'\\', 'u', '0', '0', "01"[code >> 4U], "0123456789abcdef"[code & 0xFU]};
    return {room.data(), room.size()};
  }
  write_utf8(code, room.data());
  return {room.data(), utf8_size(code)};
}

}  // namespace

bool JsonOutput::put(std::string_view json) {
  return piece.add(json) && (!grammar || grammar->advance(json));
}

bool JsonOutput::may_take_any(uint32_t low, uint32_t high) const {
  for (uint32_t code = low; code <= high; ++code) {
    if (code >= kFirstHighSurrogate && code <= kLastSurrogate) {
      code = kLastSurrogate;
      continue;
    }
    if (!grammar) return true;
    std::array<char, 6> room{};
    std::string_view rest = spelling_of(code, room);
    for (Matcher trial = *grammar; !rest.empty() && trial.advance(slice(rest, 0, 1));)
      rest.remove_prefix(1);
    if (rest.empty()) return true;
    // All that start with the same bytes, up to the one that was refused, are refused too.
    if (code >= 0x80) code |= (1U << (6 * (rest.size() - 1))) - 1;
  }
  return false;
}

bool JsonOutput::put_content(Symbol symbol, Escapes escapes) {
  if (is_marker(symbol)) return false;
  const auto letter = static_cast<char>(symbol);
  switch (due_) {
    case Due::kEscapeLetter: return put_escape_letter(letter, escapes);
    case Due::kHexDigits: return put_hex_digit(letter);
    case Due::kSecondBackslash: due_ = Due::kSecondLetter; return letter == '\\';
    case Due::kSecondLetter: return letter == 'u' && put_escape_letter(letter, escapes);
    case Due::kRestOfCharacter: return put_byte_of_character(letter);
    case Due::kNothing: break;
  }
  if (letter == '\\' && escapes != Escapes::kNone) {
    due_ = Due::kEscapeLetter;
    return may_take_any(0, kLastCharacter);
  }
  // A string with JSON's escapes has to use them.
  return (symbol >= ' ' || escapes != Escapes::kJson) && put_unescaped(letter);
}

bool JsonOutput::put_character(uint32_t code) {
  std::array<char, 6> room{};
  return put(spelling_of(code, room));
}

bool JsonOutput::put_unescaped(char letter) {
  const auto byte = static_cast<uint8_t>(letter);
  if (byte >= 0x80) {
    size_ = 0;
    return put_byte_of_character(letter);
  }
  return (byte >= ' ' || byte == '\n' || byte == '\r' || byte == '\t') && put_character(byte);
}

bool JsonOutput::put_escape_letter(char letter, Escapes escapes) {
  due_ = letter == 'u' ? Due::kHexDigits : Due::kNothing;
  size_ = 0;
  digits_ = 0;
  if (letter == 'u') return true;
  if (const size_t escape = kEscapeLetters.find(letter); escape != std::string_view::npos) {
    return put_character(static_cast<uint8_t>(kEscapedCharacters[escape]));
  }
  if (escapes != Escapes::kPython) return false;
  return (letter == '\'' || put_character('\\')) && put_unescaped(letter);
}

// A digit is taken only if the escape can still become a character that the string may have.
bool JsonOutput::put_hex_digit(char letter) {
  if (hex_value(letter) < 0) return false;
  digits_ = static_cast<uint16_t>(digits_ * 16 + hex_value(letter));
  const uint32_t open_bits = 4U * (4U - ++size_);
  const uint32_t low = uint32_t{digits_} << open_bits;
  const uint32_t high = low + (1U << open_bits) - 1;
  if (first_surrogate_ != 0) {
    if (high < kFirstLowSurrogate || low > kLastSurrogate) return false;
    const uint32_t lowest = pair_of(first_surrogate_, std::max(low, kFirstLowSurrogate));
    if (open_bits > 0) return may_take_any(lowest, pair_of(first_surrogate_, high));
    due_ = Due::kNothing;
    first_surrogate_ = 0;
    return put_character(lowest);
  }
  const bool may_start_pair =
      high >= kFirstHighSurrogate && low < kFirstLowSurrogate &&
      may_take_any(pair_of(std::max(low, kFirstHighSurrogate), 0), pair_of(high, kLastSurrogate));
  if (open_bits > 0) return may_start_pair || may_take_any(low, high);
  due_ = may_start_pair ? Due::kSecondBackslash : Due::kNothing;
  first_surrogate_ = may_start_pair ? digits_ : 0;
  return may_start_pair || (may_take_any(low, low) && put_character(low));
}

// The grammar sees each byte, but only a whole character is given out.
bool JsonOutput::put_byte_of_character(char letter) {
  bytes_[size_++] = letter;
  const std::string_view bytes(bytes_.data(), size_);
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
    ahead.is_plain_ascii[static_cast<uint8_t>(letter)] = false;
  return ahead;
}

}  // namespace thimble::core
