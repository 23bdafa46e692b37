// Strict UTF-8: no overlong forms, no surrogates, nothing above U+10FFFF.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "runtime/base/status.hpp"

namespace thimble::core {

struct Utf8Char {
  enum class Kind : uint8_t { kWhole, kUnfinished, kInvalid };

  Kind kind;
  uint32_t code_point;  // if whole
  size_t size;          // at least 1. If not whole, the bytes that one U+FFFD stands for
};

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

// Whether a byte of valid UTF-8 is the first of its character.
constexpr bool starts_character(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) != 0x80; }

// `at` is inside `text`.
inline Utf8Char read_utf8(std::string_view text, size_t at) {
  const auto lead = static_cast<uint8_t>(text[at]);
  if (lead < 0x80) return {Utf8Char::Kind::kWhole, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Char::Kind::kInvalid, 0, 1};
  const size_t size = size_t{2} + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF4) high = 0x8F;
  uint32_t code_point = lead & (0x7FU >> size);
  for (size_t i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (at + i == text.size()) return {Utf8Char::Kind::kUnfinished, 0, i};
    const auto next = static_cast<uint8_t>(text[at + i]);
    if (next < low || next > high) return {Utf8Char::Kind::kInvalid, 0, i};
    code_point = code_point << 6U | (next & 0x3FU);
  }
  return {Utf8Char::Kind::kWhole, code_point, size};
}

// The length of the longest valid start of `text`.
inline size_t valid_utf8_size(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Utf8Char next = read_utf8(text, at);
    if (next.kind != Utf8Char::Kind::kWhole) break;
    at += next.size;
  }
  return at;
}

// THIMBLE_INVALID_UTF8, unless it is valid.
inline Status check_utf8(std::string_view text) {
  const size_t valid = valid_utf8_size(text);
  if (valid == text.size()) return {};
  return {THIMBLE_INVALID_UTF8, "the text is not valid UTF-8", valid};
}

// The size of a NUL-terminated string, or 0 if it is null or is not valid UTF-8.
inline size_t size_if_text(const char* string) {
  const std::string_view text = string == nullptr ? "" : string;
  return valid_utf8_size(text) == text.size() ? text.size() : 0;
}

constexpr size_t utf8_size(uint32_t code_point) {
  return size_t{1} + (code_point >= 0x80 ? 1 : 0) + (code_point >= 0x800 ? 1 : 0) +
         (code_point >= 0x10000 ? 1 : 0);
}

// Writes utf8_size(code_point) bytes.
inline void write_utf8(uint32_t code_point, char* out) {
  const size_t size = utf8_size(code_point);
  for (size_t i = size; i-- > 1; code_point >>= 6U) {
    out[i] = static_cast<char>(0x80U | (code_point & 0x3FU));
  }
  out[0] = static_cast<char>(size == 1 ? code_point : (0xF00U >> size) | code_point);
}

// string_view::substr without its reference to the exception runtime. begin <= end <= size.
inline std::string_view slice(std::string_view text, size_t begin, size_t end) {
  return {text.data() + begin, end - begin};
}
inline std::string_view slice(std::string_view text, size_t begin) {
  return slice(text, begin, text.size());
}

inline bool has_prefix(std::string_view text, std::string_view prefix) {
  return text.size() >= prefix.size() && slice(text, 0, prefix.size()) == prefix;
}

// As Python and so Jinja define it.
constexpr bool is_white_space(uint32_t c) {
  return (c >= 9 && c <= 13) || (c >= 0x1C && c <= 0x20) || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F ||
         c == 0x3000;
}

// Without the white space at its ends.
inline std::string_view trimmed(std::string_view text) {
  size_t begin = text.size();
  size_t end = text.size();
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = read_utf8(text, at);
    if (!is_white_space(next.code_point)) {
      begin = begin < at ? begin : at;
      end = at + next.size;
    }
    at += next.size;
  }
  return slice(text, begin, end);
}

}  // namespace thimble::core
