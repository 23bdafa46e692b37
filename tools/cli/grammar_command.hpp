#pragma once

#include "tools/cli/flags.hpp"
#include "tools/schema/schema.hpp"

namespace thimble::tools {

// Empty if the flags ask for none.
GrammarWords read_grammar(const GrammarFlags& flags);

}  // namespace thimble::tools
