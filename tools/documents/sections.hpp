// Groups a document's blocks under the paths of their headings.
#pragma once

#include <string>
#include <vector>

#include "tools/documents/blocks.hpp"

namespace thimble::tools::reading {

constexpr size_t kHeadingBytes = 200;

struct Section {
  std::string heading;  // at most kHeadingBytes; outer levels are dropped to make it fit
  Blocks blocks;        // at least one, and no heading
};

// A heading that would be in no section's path, such as one with no text under it, becomes a
// paragraph. So does one that is too long for a path.
std::vector<Section> sections_of(Blocks blocks);

}  // namespace thimble::tools::reading
