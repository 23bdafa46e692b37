// Tells lines that were only wrapped at a margin from lines that are meant as lines, such as those
// of an address or of opening hours.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace thimble::tools::reading {

// `raw_lines` are those of one paragraph. Returns clean lines, with the wrapped ones joined.
std::vector<std::string> unwrapped(std::span<const std::string_view> raw_lines);

}  // namespace thimble::tools::reading
