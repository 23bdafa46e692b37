// The pieces of JSON. They allow less than JSON does where a small model would otherwise loop for
// ever: white space is bounded.
#pragma once

#include "tools/schema/automaton.hpp"
#include "tools/schema/language.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// Nothing, a space, or a line break and an indent.
Automaton::Node add_gap(Automaton& automaton, Automaton::Node next);
Automaton::Node add_comma(Automaton& automaton, Automaton::Node next);
Automaton::Node add_colon(Automaton& automaton, Automaton::Node next);

std::string key_text(std::string_view name);
Automaton::Node add_key(Automaton& automaton, std::string_view name, Automaton::Node next);

// A string of the language and the length, in valid UTF-8 and with no escaped surrogates.
Automaton::Node add_string(Automaton& automaton, const Language& language, CountRange length,
                           Automaton::Node next);
// A text of a language of ASCII as it is, such as a number.
Automaton::Node add_bare(Automaton& automaton, const Language& language, Automaton::Node next);
Automaton::Node add_constant(Automaton& automaton, const json::value& value, Automaton::Node next);

}  // namespace thimble::tools
