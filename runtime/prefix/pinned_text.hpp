// The texts that a prefix file pins. Its records hold their tokens, so they can be evaluated again
// when its blocks are damaged, or were computed at other widths or in another arithmetic.
#pragma once

#include "runtime/prefix/prefix_file.hpp"

namespace thimble::core {

// Copies the text with this number, counted from 0, if it fits. Returns its length, or 0 if there
// are not that many. A text that another starts with is not counted, and one with a damaged record
// ends before it.
size_t read_pinned_text(std::span<const StoredRecord> blocks, uint32_t number,
                        std::span<Token> tokens);

}  // namespace thimble::core
