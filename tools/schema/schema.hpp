// Compiles JSON Schema to a grammar; docs/constrained-output.md says what is enforced. Every text
// that the grammar allows is valid, though not every valid value is allowed.
//
//   keywords         the schema as a graph of subschemas, whatever its draft
//   shape_finder     for each value, the alternatives that its keywords leave
//   containers       for each object and array, what may stand between its brackets
//   grammar_writer   a nondeterministic automaton over bytes
//   subsets          the table
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tools/util/json.hpp"

namespace thimble::tools {

// What thimble_request.grammar points to.
using GrammarWords = std::vector<uint32_t>;

// Properties keep the schema's order. Throws a Failure that names the keyword which is wrong or
// cannot be enforced.
GrammarWords compile_schema(const JsonView& schema);

// The grammar of a call's arguments, which are an object, with its properties in any order. If it
// is not `strict`, it is held to what can be enforced, and nothing is refused.
GrammarWords compile_arguments(const JsonView& parameters, bool strict);

GrammarWords compile_choices(const std::vector<std::string>& choices);

}  // namespace thimble::tools
