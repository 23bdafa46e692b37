// The length of UTF-8 text in code points, which is how JSON Schema, Jinja and clients count.
#pragma once

#include <algorithm>
#include <string_view>

#include "runtime/base/utf8.hpp"

namespace thimble::tools {

inline size_t count_characters(std::string_view text) {
  return static_cast<size_t>(std::ranges::count_if(text, core::starts_character));
}

}  // namespace thimble::tools
