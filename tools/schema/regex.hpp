// Parses the regular expressions of JSON Schema. Libraries such as RE2 and PCRE only match, and do
// not give out the tree that an automaton is built from.
#pragma once

#include <string_view>
#include <vector>

#include "tools/schema/budget.hpp"
#include "tools/schema/ranges.hpp"

namespace thimble::tools {

// Validators disagree at the edges: Python's \d has all of Unicode's digits, and JavaScript's has
// ten. So a reply keeps to what every validator accepts, and away from what any might, where it has
// to fail a schema.
enum class Reading : uint8_t { kSurely, kPossibly };

constexpr Reading opposite(Reading reading) {
  return reading == Reading::kSurely ? Reading::kPossibly : Reading::kSurely;
}

// Ranges of characters with both ends included, in order and apart.
using CharacterSet = std::vector<std::pair<uint32_t, uint32_t>>;

struct Regex {
  enum class Kind : uint8_t {
    kCharacter,
    kSequence,
    kChoice,
    kRepeat,
    kStart,
    kEnd,
    kAhead,
    kNotAhead
  };

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts{};
  CountRange repeats{};
  CharacterSet surely{};
  CharacterSet possibly{};
};

// Throws a Failure whose message goes on from the pattern's place, such as "has a back-reference".
Regex parse_regex(std::string_view text, Budget& budget);

}  // namespace thimble::tools
