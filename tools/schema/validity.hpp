// Validates the values that a schema lists, so that `enum` and `const` can stand beside any
// keyword.
#pragma once

#include "tools/schema/subschema.hpp"

namespace thimble::tools {

// A null schema allows anything.
bool is_valid(const json::value& value, const Schema* schema, Reading reading, Budget& budget);

}  // namespace thimble::tools
