// Compiles a subset of JSON Schema; docs/constrained-output.md lists it. Every text that the
// grammar allows is valid, though not every valid value is allowed: properties keep the schema's
// order.
#pragma once

#include "tools/schema/automaton.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

// Each throws a Failure that names the keyword which is wrong or is not supported.
Automaton::Node add_schema(Automaton& automaton, const JsonView& schema, Automaton::Node next);
GrammarWords compile_schema(const JsonView& schema);

// The grammar of a call's arguments, which are an object. If it is not `strict`, it is held to what
// can be enforced, and nothing is refused.
GrammarWords compile_arguments(const JsonView& parameters, bool strict);

GrammarWords compile_choices(const std::vector<std::string>& choices);

}  // namespace thimble::tools
