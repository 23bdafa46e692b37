// The pieces of JSON. They allow less than JSON does where a small model would otherwise loop for
// ever: white space and digits are bounded.
#pragma once

#include <limits>
#include <optional>

#include "tools/schema/automaton.hpp"

namespace thimble::tools {

// Nothing, a space, or a line break and an indent.
Automaton::Node add_gap(Automaton& automaton, Automaton::Node next);

// The length of a string in characters, or of an array in items.
struct CountRange {
  uint32_t least = 0;
  std::optional<uint32_t> most;
};

// Valid UTF-8, with no escaped surrogates.
Automaton::Node add_string(Automaton& automaton, CountRange length, Automaton::Node next);

// Both bounds are included.
struct NumberRange {
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  bool whole = false;
};

// At most 15 digits on each side of the point. Only an unbounded number may have an exponent.
Automaton::Node add_number(Automaton& automaton, NumberRange range, Automaton::Node next);

}  // namespace thimble::tools
