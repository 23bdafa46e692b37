// The strings that a `pattern` or a `format` allows.
#pragma once

#include <array>

#include "tools/schema/formats.hpp"
#include "tools/schema/language.hpp"
#include "tools/schema/regex.hpp"

namespace thimble::tools {

class Pattern {
 public:
  // It matches anywhere in a string, unless it is anchored. Throws as parse_regex does.
  Pattern(std::string_view regex, Budget& budget);
  Pattern(const Format& format, Budget& budget);

  // A string surely matches if it is in this language and has this length. The length takes the
  // place of a long count, as in ^[a-z]{1,500}$.
  [[nodiscard]] const SharedLanguage& language() const { return language_; }
  [[nodiscard]] CountRange length() const { return length_; }

  // With its counts unrolled. It is built when it is first asked for.
  const SharedLanguage& whole_language(Reading reading, Budget& budget) const;
  bool matches(std::string_view text, Reading reading, Budget& budget) const;

 private:
  Regex regex_;
  SharedLanguage language_;
  CountRange length_;
  mutable std::array<SharedLanguage, 2> whole_languages_;
};

}  // namespace thimble::tools
