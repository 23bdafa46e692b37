// The values of `format` that are enforced, each as two regular expressions.
#pragma once

#include <string>
#include <string_view>

#include "tools/schema/ranges.hpp"

namespace thimble::tools {

struct Format {
  // A string that this matches whole, within `most_characters`, has the format.
  std::string surely;
  // A string that has the format has a match of this.
  std::string possibly;
  uint32_t most_characters = CountRange::kUnbounded;
};

// Null if the name is not known.
const Format* find_format(std::string_view name);

}  // namespace thimble::tools
