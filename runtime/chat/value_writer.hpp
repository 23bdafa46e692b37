// Writes JSON values into a prompt as a template would: in JSON, as Python prints them, or in
// Gemma's notation. A number stays as it was written.
#pragma once

#include "runtime/base/json.hpp"
#include "runtime/chat/prompt_writer.hpp"

namespace thimble::schema {
enum class Notation : uint8_t;
}

namespace thimble::core {

struct ValueStyle {
  schema::Notation notation{};
  uint8_t indent = 0;        // if it is not 0, each member has a line
  bool is_ascii = false;     // JSON: other characters are escaped
  bool quotes_keys = false;  // Gemma's notation, in which they are otherwise bare
  bool is_upper_case = false;
};

class ValueWriter {
 public:
  ValueWriter(PromptWriter& prompt, const ValueStyle& style) : prompt_(prompt), style_(style) {}

  void write(Json value);
  // A string of this UTF-8, with its quotes.
  void write_string(std::string_view text);
  // These write only a string's characters: as they are, without white space at the ends, and with
  // the notation's escapes.
  void write_plain(Json string);
  void write_trimmed(Json string);
  void write_escaped(std::string_view text, char quote = '"');
  void write_escaped(Json string, char quote = '"');
  // As Jinja prints a value: a string plain, nothing for what is absent, and the rest as Python
  // does.
  void print(Json value);

  // To write an object or a list by hand: `open`, then `start_member` before each value, and
  // `close`.
  void open(char bracket);
  void start_member();
  void write_key(std::string_view key);
  void close(char bracket);

 private:
  void write_character(uint32_t code);
  void write_escaped_character(uint32_t code, char quote);
  void write_hex_escape(char letter, uint32_t code, size_t digits);
  void write_quote(char quote);
  void write_quoted(Json string);
  void write_scalar(Json value);
  void start_line();
  void end_key();

  PromptWriter& prompt_;
  ValueStyle style_;
  uint32_t depth_ = 0;
  bool is_first_member_ = true;
};

}  // namespace thimble::core
