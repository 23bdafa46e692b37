// A block: 32 positions of every layer's keys and values, and the record that says what they are.
//
// Window and recurrent layers have no tiles in a block, and nor has the recent window. These make
// up a state of a fixed size, which is cached as a checkpoint: the whole state after the tokens of
// a record. Checkpoints are found, validated, pinned and saved as blocks are.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/kv/kv_format.hpp"

namespace thimble::core {

inline constexpr uint32_t kBlockTokens = kTileTokens;
// About how much one step validates or writes.
inline constexpr size_t kStepBytes = size_t{1} << 20U;

// The parent of the first block is the fingerprint. A checksum therefore stands for the model, the
// format, and every token and byte up to the end of its block.
struct BlockRecord {
  uint64_t checksum;  // of the rest of the record and of the tiles
  uint64_t parent;    // the checksum of the block before
  uint32_t index;     // its first position is index * kBlockTokens
  uint32_t count;     // rows from here on are zero, in the tiles as in `tokens`
  std::array<Token, kBlockTokens> tokens;

  // The position after its last token.
  [[nodiscard]] uint32_t end() const { return index * kBlockTokens + count; }

  bool operator==(const BlockRecord&) const = default;
};
static_assert(sizeof(BlockRecord) == 152);

// Where a block stands in a chain, and whose request looks for it or wrote it. An arena block that
// is not pinned is found only by its owner.
struct Place {
  uint64_t parent;
  uint32_t index;
  uint64_t owner;
};

// A block or a checkpoint, in the arena or in the attached file.
class BlockRef {
 public:
  BlockRef() = default;
  static BlockRef arena(uint32_t number) { return BlockRef(number); }
  static BlockRef file(uint32_t number) { return BlockRef(number | kFileBit); }

  [[nodiscard]] bool in_file() const { return (value_ & kFileBit) != 0; }
  [[nodiscard]] uint32_t number() const { return value_ & ~kFileBit; }

 private:
  static constexpr uint32_t kFileBit = 1U << 31U;
  explicit BlockRef(uint32_t value) : value_(value) {}

  uint32_t value_ = 0;
};

// All that shapes a block's bytes besides its tokens. `model` covers the weights, RoPE, rotation
// and conditioning; `arithmetic` covers the codec and the kernels.
struct CacheIdentity {
  uint64_t model = 0;
  uint32_t arithmetic = 0;
  uint32_t kv_heads = 0;  // this and the next are of the first layer with full attention
  uint32_t head_size = 0;
  KvFormat format;
  uint64_t state_bytes = 0;
  uint64_t state_format = 0;  // a hash of the window layers' widths

  [[nodiscard]] uint64_t fingerprint() const;
};

uint64_t block_checksum(const CacheIdentity& identity, const BlockRecord& record,
                        TileRegion<const std::byte> region, uint32_t number);

}  // namespace thimble::core
