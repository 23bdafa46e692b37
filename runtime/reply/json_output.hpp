// The JSON that a call's arguments are turned into, as they are read. It is held to the tool's
// grammar here, which is why one table serves every model's format.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/constraint/matcher.hpp"
#include "runtime/reply/symbol.hpp"

namespace thimble::core {

class JsonOutput {
 public:
  // The backslashes of a string: they are plain, they start JSON's escapes, or as in Python they
  // also escape a single quote and are plain before anything else.
  enum class Escapes : uint8_t { kNone, kJson, kPython };

  std::optional<Matcher> grammar;
  TokenOutput piece;

  [[nodiscard]] bool put(std::string_view json);
  [[nodiscard]] bool would_take(char letter) const {
    return !grammar || grammar->would_take(static_cast<uint8_t>(letter));
  }

  // Adds to a string, which stays valid UTF-8. Escapes are undone, so that the grammar sees one
  // spelling of a character, however the model writes it.
  [[nodiscard]] bool put_content(Symbol symbol, Escapes escapes);
  // Whether the string could end here, as far as its characters go.
  [[nodiscard]] bool is_between_characters() const { return due_ == Due::kNothing; }
  // The tokens that can surely be added to the string. No quote or backslash is among them.
  [[nodiscard]] Lookahead plain_content() const;

 private:
  enum class Due : uint8_t {
    kNothing,
    kEscapeLetter,
    kHexDigits,
    kSecondBackslash,  // of a pair of surrogates
    kSecondLetter,
    kRestOfCharacter
  };

  // Whether the string can go on with any character from `low` to `high`.
  [[nodiscard]] bool may_take_any(uint32_t low, uint32_t high) const;
  bool put_character(uint32_t code);
  bool put_unescaped(char letter);
  bool put_escape_letter(char letter, Escapes escapes);
  bool put_hex_digit(char letter);
  bool put_byte_of_character(char letter);

  Due due_ = Due::kNothing;
  uint8_t size_ = 0;  // of the escape's digits or the character's bytes so far
  std::array<char, 4> bytes_{};
  uint16_t digits_ = 0;
  uint16_t first_surrogate_ = 0;  // if the digits are those of the second
};

}  // namespace thimble::core
