#include "runtime/prefix/pinned_text.hpp"

#include <algorithm>

namespace thimble::core {
namespace {

// A file's records are in the order of their positions, so a parent comes before its children.
using Records = std::span<const StoredRecord>;

bool is_child(const StoredRecord& child, const StoredRecord& parent) {
  return child.block.parent == parent.block.checksum &&
         child.block.index == uint64_t{parent.block.index} + 1 &&
         parent.block.count == kBlockTokens && parent.intact() && child.intact();
}

// Calls visit(block) from the one at `last` back towards position 0. False if one is missing.
template <typename Visit>
bool walk_back(Records blocks, size_t last, Visit visit) {
  const StoredRecord* child = &blocks[last];
  visit(child->block);
  for (size_t i = last; i-- > 0 && child->block.index > 0;) {
    if (!is_child(*child, blocks[i])) continue;
    child = &blocks[i];
    visit(child->block);
  }
  return child->block.index == 0;
}

bool ends_a_text(Records blocks, size_t index) {
  const StoredRecord& last = blocks[index];
  const auto goes_on = [&](const StoredRecord& next) {
    return next.is_pinned() && is_child(next, last);
  };
  const Records later = blocks.subspan(index + 1);
  return last.is_pinned() && last.intact() && std::none_of(later.begin(), later.end(), goes_on) &&
         walk_back(blocks, index, [](const BlockRecord&) {});
}

}  // namespace

size_t read_pinned_text(Records blocks, uint32_t number, std::span<Token> tokens) {
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (!ends_a_text(blocks, i) || number-- > 0) continue;
    const size_t length = size_t{blocks[i].block.index} * kBlockTokens + blocks[i].block.count;
    if (length > tokens.size()) return length;
    walk_back(blocks, i, [&](const BlockRecord& block) {
      std::copy_n(block.tokens.begin(), block.count, &tokens[size_t{block.index} * kBlockTokens]);
    });
    return length;
  }
  return 0;
}

}  // namespace thimble::core
