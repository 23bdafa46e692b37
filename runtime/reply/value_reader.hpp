// Reads one value of a call, and gives it out as JSON. Besides JSON it takes Python's quotes and
// words, and Gemma's notation, since models mix them. The only white space is one space before a
// value or a key, so that a small model cannot get lost in it.
#pragma once

#include <array>

#include "runtime/base/json.hpp"
#include "runtime/reply/json_output.hpp"

namespace thimble::core {

struct ValueSyntax {
  // If there is one, strings lie between two of these with no escapes, and keys may be bare.
  Symbol quote_marker = kNoSymbol;
  bool is_strict_json = true;  // in its strings
  // If there are any, a quote ends the outermost string only if one of these follows it: a format
  // that writes strings with no escapes has taught its model to write 'it's'.
  std::array<Symbol, 2> followers = {kNoSymbol, kNoSymbol};
};

class ValueReader {
 public:
  ValueReader() = default;
  explicit ValueReader(const ValueSyntax& syntax) : syntax_(syntax) {}

  // A value passes on the first symbol after it.
  Reading read(Symbol symbol, JsonOutput& out);

  [[nodiscard]] bool is_in_container() const { return depth_ > 0; }
  // Takes a quote that may yet end the string for a part of it. False unless it is then in a
  // string.
  [[nodiscard]] bool settle_in_string(JsonOutput& out);

 private:
  enum class State : uint8_t {
    kBeforeValue,
    kBeforeKey,
    kString,
    kAfterQuote,
    kBareKey,
    kBeforeColon,
    kNumber,
    kWord,
    kAfterValue
  };

  Reading read_once(Symbol symbol, JsonOutput& out);
  bool begin_member(Symbol symbol, JsonOutput& out);
  bool begin_value(Symbol symbol, JsonOutput& out);
  bool read_string(Symbol symbol, JsonOutput& out);
  bool read_separator(Symbol symbol, JsonOutput& out);
  bool end_key(JsonOutput& out);
  [[nodiscard]] bool is_quote(Symbol symbol) const;
  [[nodiscard]] JsonOutput::Escapes escapes() const;
  [[nodiscard]] bool is_in_object() const { return (objects_ & 1U) != 0; }

  ValueSyntax syntax_;
  State state_ = State::kBeforeValue;
  bool is_key_ = false;     // the string that is being read
  bool may_close_ = false;  // the container has just been opened
  bool has_space_ = false;  // before this value or key
  uint8_t depth_ = 0;
  Symbol quote_ = kNoSymbol;  // that the string began with
  uint32_t objects_ = 0;      // a bit for each open container, with the innermost lowest
  JsonNumber number_;
  const char* rest_of_word_ = "";
};

}  // namespace thimble::core
