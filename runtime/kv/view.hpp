// What a forward pass sees of the cache: where one text's tiles and state lie. A view owns nothing,
// and knows nothing of checksums, reuse or eviction. It is valid until its chain next changes.
#pragma once

#include <span>

#include "codecs/assert.hpp"
#include "runtime/kv/block.hpp"

namespace thimble::core {

struct KvView {
  const KvFormat* format = nullptr;  // of the blocks
  std::span<const BlockRef> blocks;  // from position 0 on
  TileRegion<std::byte> arena;
  TileRegion<const std::byte> file;
  uint64_t file_epoch = 0;     // changes whenever `file` may be other memory, or hold other bytes
  std::span<std::byte> state;  // empty unless the model has window or recurrent layers
  uint32_t opening = 1;        // how many times in a row the text starts with one token

  [[nodiscard]] const std::byte* tile(uint32_t index, TileSlot slot) const {
    THIMBLE_ASSERT(index < blocks.size());
    const BlockRef block = blocks[index];
    return (block.in_file() ? file : arena.read_only()).tile(slot, block.number());
  }

  [[nodiscard]] std::byte* writable_tile(uint32_t index, TileSlot slot) const {
    THIMBLE_ASSERT(index < blocks.size() && !blocks[index].in_file());
    return arena.tile(slot, blocks[index].number());
  }
};

}  // namespace thimble::core
