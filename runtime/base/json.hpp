// Reads JSON in place, with no heap and no recursion. The core needs it for tools' schemas and for
// the calls of a chat, which come as text.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/base/status.hpp"

namespace thimble::core {

inline constexpr size_t kMaxJsonDepth = 64;

// The characters of a JSON string, with its escapes undone. A lone surrogate becomes U+FFFD.
class JsonCharacters {
 public:
  explicit JsonCharacters(std::string_view inside_quotes) : rest_(inside_quotes) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  uint32_t next();

 private:
  uint32_t take_hex_escape();

  std::string_view rest_;
};

// A view of one valid value, or of the lack of one.
class Json {
 public:
  // False unless `text` is UTF-8 and one value, nested at most kMaxJsonDepth deep.
  [[nodiscard]] static bool parse(std::string_view text, Json& value);

  Json() = default;

  [[nodiscard]] std::string_view text() const { return text_; }
  [[nodiscard]] bool present() const { return !text_.empty(); }
  [[nodiscard]] bool is_string() const { return starts_with('"'); }
  [[nodiscard]] bool is_list() const { return starts_with('['); }
  [[nodiscard]] bool is_object() const { return starts_with('{'); }
  // As Python has it: false for what is absent, null, false, 0 or empty.
  [[nodiscard]] bool is_true() const;

  // Empty unless it is a string.
  [[nodiscard]] JsonCharacters characters() const;
  // Whether it is a string of this UTF-8.
  [[nodiscard]] bool is(std::string_view text) const;
  // Absent unless this is an object with that key.
  [[nodiscard]] Json operator[](std::string_view key) const;

 private:
  friend class JsonMembers;

  explicit Json(std::string_view text) : text_(text) {}
  [[nodiscard]] bool starts_with(char letter) const { return present() && text_[0] == letter; }

  std::string_view text_;
};

struct JsonMember {
  Json key;  // absent in a list
  Json value;
};

// The members of an object or the items of a list. Any other value has none.
class JsonMembers {
 public:
  // Sorting takes time in proportion to the square of this, so a larger object keeps its order.
  static constexpr size_t kMostSorted = 256;

  JsonMembers() = default;
  // Sorted keys are in the order of Jinja's dictsort, which ignores case.
  explicit JsonMembers(Json container, bool sorts = false);

  // False after the last.
  bool next(JsonMember& member);
  [[nodiscard]] bool is_object() const { return container_.is_object(); }

 private:
  // Reads the member at `at` and moves past it.
  bool read(size_t& at, JsonMember& member) const;

  Json container_;
  size_t at_ = 1;  // where the next member starts; if it sorts, where the last one did, or 0
  bool sorts_ = false;
};

// How far a number has got, a character at a time.
class JsonNumber {
 public:
  // False, with nothing changed, if the number cannot go on so.
  bool take(char letter);
  [[nodiscard]] bool is_whole() const;

 private:
  enum class Part : uint8_t {
    kStart,
    kSign,
    kZero,
    kDigits,
    kPoint,
    kFraction,
    kExponent,
    kExponentSign,
    kExponentDigits
  };
  Part part_ = Part::kStart;
};

// From 0 to 15, or -1.
constexpr int hex_value(char letter) {
  if (letter >= '0' && letter <= '9') return letter - '0';
  const int lower = letter | 0x20;
  return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

// What follows a backslash in a short escape, and the character that each stands for.
inline constexpr std::string_view kEscapeLetters = "\"\\bfnrt/";
inline constexpr std::string_view kEscapedCharacters = "\"\\\b\f\n\r\t/";

}  // namespace thimble::core
