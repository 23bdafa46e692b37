#include "tools/documents/characters.hpp"

#include <utf8proc.h>

#include <algorithm>

#include "runtime/base/utf8.hpp"

namespace thimble::tools::reading {
namespace {

constexpr size_t kTabColumns = 4;

utf8proc_category_t category_of(char32_t c) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(c));
}

bool is_white_space(char32_t c) {
  if (c < 0x80) return c == ' ' || (c >= '\t' && c <= '\r');
  return c == 0x85 || c == 0x2028 || c == 0x2029 || category_of(c) == UTF8PROC_CATEGORY_ZS;
}

// The joiners U+200C and U+200D stay, since Persian and emoji are spelled with them.
bool is_unprintable(char32_t c) {
  if (c < 0xA0) return c < ' ' || c >= 0x7F;
  const bool sets_direction = (c >= 0x202A && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069) ||
                              c == 0x200E || c == 0x200F || c == 0x61C;
  const bool only_guides_wrapping = c == 0xAD || c == 0x200B || c == 0x2060 || c == 0xFEFF;
  const bool is_noncharacter = (c & 0xFFFEU) == 0xFFFE || (c >= 0xFDD0 && c <= 0xFDEF);
  return sets_direction || only_guides_wrapping || is_noncharacter;
}

std::string cleaned(std::string_view text, bool keeps_spacing) {
  std::string out;
  size_t spaces = 0;
  for (size_t at = 0; at < text.size();) {
    const core::Utf8Char next = core::read_utf8(text, at);
    const bool is_whole = next.kind == core::Utf8Char::Kind::kWhole;
    if (is_white_space(next.code_point)) {
      spaces += next.code_point == '\t' ? kTabColumns : 1;
    } else if (!is_whole || !is_unprintable(next.code_point)) {
      if (keeps_spacing) out.append(spaces, ' ');
      if (!keeps_spacing && spaces > 0 && !out.empty()) out += ' ';
      spaces = 0;
      out += is_whole ? text.substr(at, next.size) : core::kReplacementCharacter;
    }
    at += next.size;
  }
  return out;
}

bool has_character(std::string_view text, bool (*is_wanted)(char32_t)) {
  for (size_t at = 0; at < text.size();) {
    const core::Utf8Char next = core::read_utf8(text, at);
    if (is_wanted(next.code_point)) return true;
    at += next.size;
  }
  return false;
}

}  // namespace

std::string without_terminal_codes(std::string text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    if (byte == 0x1B && text[at + 1] == '[') {
      const size_t end = text.find_first_not_of("0123456789;", at + 2);
      if (end != std::string::npos && text[end] == 'm') at = end;
    }
    if (byte >= 0x80 || is_white_space(byte) || !is_unprintable(byte)) text[kept++] = text[at];
  }
  text.resize(kept);
  return text;
}

std::string clean_line(std::string_view text) { return cleaned(text, false); }

std::string clean_code(std::string_view text) {
  std::vector<std::string> lines;
  size_t shared_indent = std::string::npos;
  for (const std::string_view raw : split_at(text, '\n')) {
    std::string line = cleaned(raw, true);
    if (line.empty()) continue;
    shared_indent = std::min(shared_indent, line.find_first_not_of(' '));
    lines.push_back(std::move(line));
  }
  std::string out;
  for (const std::string& line : lines) {
    if (!out.empty()) out += '\n';
    out.append(line, shared_indent);
  }
  return out;
}

std::string abridged(std::string_view text, size_t bytes) {
  if (text.size() <= bytes) return std::string(text);
  constexpr std::string_view kGap = " … ";
  constexpr size_t kLongestCharacter = 4;
  if (bytes < kGap.size() + 4 * kLongestCharacter) return "";
  const size_t half = (bytes - kGap.size() - kLongestCharacter) / 2;
  std::string_view head = text.substr(0, character_start(text, half));
  std::string_view tail = text.substr(character_start(text, text.size() - half));
  head = head.substr(0, head.rfind(' '));
  if (const size_t space = tail.find(' '); space != std::string_view::npos) {
    tail.remove_prefix(space + 1);
  }
  return clean_line(std::string(head).append(kGap).append(tail));
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find(separator, begin), text.size());
    parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

std::string_view without_spaces(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\n\r\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string ascii_lower(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

bool is_one_of(std::string_view word, std::string_view words) {
  if (word.empty()) return false;
  for (size_t at = words.find(word); at != std::string_view::npos; at = words.find(word, at + 1)) {
    const size_t end = at + word.size();
    if ((at == 0 || words[at - 1] == ' ') && (end == words.size() || words[end] == ' ')) {
      return true;
    }
  }
  return false;
}

size_t character_start(std::string_view text, size_t at) {
  while (at > 0 && at < text.size() && !core::starts_character(text[at])) --at;
  return at;
}

char32_t first_character(std::string_view text) {
  return text.empty() ? 0 : core::read_utf8(text, 0).code_point;
}

char32_t last_character(std::string_view text) {
  return text.empty() ? 0 : first_character(text.substr(character_start(text, text.size() - 1)));
}

size_t columns_of(std::string_view text) {
  size_t columns = 0;
  for (size_t at = 0; at < text.size();) {
    const core::Utf8Char next = core::read_utf8(text, at);
    columns += is_unspaced(next.code_point) ? 2 : 1;
    at += next.size;
  }
  return columns;
}

bool is_letter(char32_t c) {
  const utf8proc_category_t category = category_of(c);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

// Georgian's letters count as lower case in Unicode, yet its sentences start with them.
bool is_lower_case(char32_t c) {
  return category_of(c) == UTF8PROC_CATEGORY_LL && (c < 0x10D0 || c > 0x10FF);
}

bool is_upper_case(char32_t c) { return category_of(c) == UTF8PROC_CATEGORY_LU; }

bool is_digit(char32_t c) { return category_of(c) == UTF8PROC_CATEGORY_ND; }

bool is_closer(char32_t c) {
  // German closes a quotation with the mark that English opens one with.
  const utf8proc_category_t category = category_of(c);
  return c == '"' || c == '\'' || category == UTF8PROC_CATEGORY_PE ||
         category == UTF8PROC_CATEGORY_PF || category == UTF8PROC_CATEGORY_PI;
}

bool is_full_stop(char32_t c) {
  if (c < 0x80) return c == '.' || c == '!' || c == '?';
  return std::u32string_view(U"…。！？｡؟۔।॥։።။។").find(c) != std::u32string_view::npos;
}

bool is_unspaced(char32_t c) {
  return (c >= 0x2E80 && c <= 0x30FF) || (c >= 0x3400 && c <= 0x9FFF) ||
         (c >= 0xF900 && c <= 0xFAFF) || (c >= 0xFF00 && c <= 0xFF9F) ||
         (c >= 0x20000 && c <= 0x3FFFF);
}

bool has_letter(std::string_view text) { return has_character(text, is_letter); }
bool has_digit(std::string_view text) { return has_character(text, is_digit); }
bool has_unspaced(std::string_view text) { return has_character(text, is_unspaced); }

bool ends_in_full_stop(std::string_view text) {
  while (is_closer(last_character(text))) {
    text = text.substr(0, character_start(text, text.size() - 1));
  }
  return is_full_stop(last_character(text));
}

bool ends_in_colon(std::string_view text) { return text.ends_with(':') || text.ends_with("："); }

}  // namespace thimble::tools::reading
