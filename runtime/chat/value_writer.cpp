#include "runtime/chat/value_writer.hpp"

#include <array>

#include "runtime/base/utf8.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

using schema::Notation;

// Python prefers single quotes.
char python_quote(bool has_single, bool has_double) {
  return has_single && !has_double ? '"' : '\'';
}

bool has_character(Json string, uint32_t code) {
  for (JsonCharacters characters = string.characters(); !characters.at_end();) {
    if (characters.next() == code) return true;
  }
  return false;
}

}  // namespace

void ValueWriter::write_character(uint32_t code) {
  if (style_.is_upper_case && code >= 'a' && code <= 'z') code -= 'a' - 'A';
  std::array<char, 4> bytes{};
  write_utf8(code, bytes.data());
  prompt_.add({bytes.data(), utf8_size(code)});
}

void ValueWriter::write_hex_escape(char letter, uint32_t code, size_t digits) {
  write_character('\\');
  write_character(static_cast<uint32_t>(letter));
  while (digits-- > 0) {
    write_character(static_cast<uint32_t>("0123456789abcdef"[code >> (4 * digits) & 0xFU]));
  }
}

void ValueWriter::write_escaped_character(uint32_t code, char quote) {
  if (style_.notation == Notation::Gemma) return write_character(code);
  const bool is_python = style_.notation == Notation::Python;
  const std::string_view short_forms = is_python ? "\\\n\r\t" : "\\\n\r\t\b\f";
  const size_t form = code < 0x80 ? short_forms.find(static_cast<char>(code)) : short_forms.size();
  if (code == static_cast<uint32_t>(quote) || form < short_forms.size()) {
    write_character('\\');
    return write_character(form < short_forms.size() ? static_cast<uint32_t>("\\nrtbf"[form])
                                                     : code);
  }
  // Python also escapes the rarer characters that do not print, which only Unicode's tables know.
  if (is_python && (code < ' ' || (code >= 0x7F && code <= 0xA0) || code == 0xAD)) {
    return write_hex_escape('x', code, 2);
  }
  if (code >= ' ' && (code < 0x80 || !style_.is_ascii)) return write_character(code);
  if (code < 0x10000) return write_hex_escape('u', code, 4);
  write_hex_escape('u', 0xD800 | (code - 0x10000) >> 10U, 4);
  write_hex_escape('u', 0xDC00 | (code & 0x3FFU), 4);
}

void ValueWriter::write_plain(Json string) {
  JsonCharacters characters = string.characters();
  while (prompt_.ok() && !characters.at_end()) write_character(characters.next());
}

void ValueWriter::write_trimmed(Json string) {
  size_t end = 0;
  JsonCharacters characters = string.characters();
  for (size_t count = 1; !characters.at_end(); ++count) {
    if (!is_white_space(characters.next())) end = count;
  }
  characters = string.characters();
  for (bool has_begun = false; end > 0 && prompt_.ok(); --end) {
    const uint32_t code = characters.next();
    has_begun |= !is_white_space(code);
    if (has_begun) write_character(code);
  }
}

void ValueWriter::write_escaped(Json string, char quote) {
  JsonCharacters characters = string.characters();
  while (prompt_.ok() && !characters.at_end()) write_escaped_character(characters.next(), quote);
}

void ValueWriter::write_escaped(std::string_view text, char quote) {
  prompt_.fail(check_utf8(text));
  for (size_t at = 0; prompt_.ok() && at < text.size();) {
    const Utf8Char next = read_utf8(text, at);
    write_escaped_character(next.code_point, quote);
    at += next.size;
  }
}

void ValueWriter::write_quote(char quote) {
  style_.notation == Notation::Gemma ? prompt_.add(ToolText::Quote) : prompt_.add({&quote, 1});
}

void ValueWriter::write_string(std::string_view text) {
  const auto has = [&](char letter) { return text.find(letter) != std::string_view::npos; };
  const char quote = style_.notation == Notation::Python ? python_quote(has('\''), has('"')) : '"';
  write_quote(quote);
  write_escaped(text, quote);
  write_quote(quote);
}

void ValueWriter::write_quoted(Json string) {
  const char quote = style_.notation == Notation::Python
                         ? python_quote(has_character(string, '\''), has_character(string, '"'))
                         : '"';
  write_quote(quote);
  write_escaped(string, quote);
  write_quote(quote);
}

void ValueWriter::write_scalar(Json value) {
  if (value.is_string()) return write_quoted(value);
  const size_t word = std::string_view("tfn").find(value.text()[0]);
  if (word == std::string_view::npos || style_.notation == Notation::Json) {
    return prompt_.add(value.text());
  }
  constexpr std::array kPythonWords = {"True", "False", "None"};
  constexpr std::array kOwnWords = {ToolText::True, ToolText::False, ToolText::Null};
  if (style_.notation == Notation::Python) return write_escaped(kPythonWords[word]);
  prompt_.add(kOwnWords[word]);
}

void ValueWriter::start_line() {
  prompt_.add("\n");
  for (uint32_t column = 0; column < depth_ * style_.indent; ++column) prompt_.add(" ");
}

void ValueWriter::open(char bracket) {
  prompt_.add({&bracket, 1});
  ++depth_;
  is_first_member_ = true;
}

void ValueWriter::start_member() {
  const bool is_spaced = style_.notation != Notation::Gemma && style_.indent == 0;
  if (!is_first_member_) prompt_.add(is_spaced ? ", " : ",");
  if (style_.indent > 0) start_line();
  is_first_member_ = false;
}

void ValueWriter::end_key() { prompt_.add(style_.notation == Notation::Gemma ? ":" : ": "); }

void ValueWriter::write_key(std::string_view key) {
  start_member();
  style_.notation == Notation::Gemma ? prompt_.add(key) : write_string(key);
  end_key();
}

void ValueWriter::close(char bracket) {
  --depth_;
  if (style_.indent > 0 && !is_first_member_) start_line();
  prompt_.add({&bracket, 1});
  is_first_member_ = false;
}

void ValueWriter::write(Json value) {
  const bool is_gemma = style_.notation == Notation::Gemma;
  std::array<JsonMembers, kMaxJsonDepth> containers;
  size_t open_count = 0;
  while (prompt_.ok()) {
    if (value.is_object() || value.is_list()) {
      open(value.text()[0]);
      containers[open_count++] = JsonMembers(value, is_gemma);
    } else {
      write_scalar(value);
    }
    JsonMember member;
    while (open_count > 0 && !containers[open_count - 1].next(member)) {
      close(containers[--open_count].is_object() ? '}' : ']');
    }
    if (open_count == 0) return;
    start_member();
    if (member.key.present()) {
      is_gemma && !style_.quotes_keys ? write_plain(member.key) : write_quoted(member.key);
      end_key();
    }
    value = member.value;
  }
}

void ValueWriter::print(Json value) {
  if (value.is_string() || !value.present()) return write_plain(value);
  ValueWriter(prompt_, {.notation = Notation::Python, .is_upper_case = style_.is_upper_case})
      .write(value);
}

}  // namespace thimble::core
