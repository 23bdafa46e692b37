// Writes the automaton for a value, and for all that it may contain.
#pragma once

#include "tools/schema/automaton.hpp"
#include "tools/schema/keywords.hpp"
#include "tools/schema/shape.hpp"

namespace thimble::tools {

enum class KeyOrder : uint8_t { kAsDeclared, kAny };

// Returns the start.
Automaton::Node write_grammar(Automaton& automaton, const Demands& demands, Rigour rigour,
                              KeyOrder order);

}  // namespace thimble::tools
