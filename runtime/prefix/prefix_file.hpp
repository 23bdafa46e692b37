// The prefix file. Inside the container of runtime/base/container.hpp, its data is
//
//   | a StoredRecord for each block, then for each checkpoint | zeros up to a multiple of 64 |
//   | a TileRegion of the blocks | the state of each checkpoint |
//   | the TileBands of each banded tile of a block |
//
// Records are outside the metadata and carry their own checksums, so that damage to one costs only
// the blocks from there on, and so that a file can be written in one pass with no buffer.
#pragma once

#include <array>
#include <span>

#include "runtime/base/container.hpp"
#include "runtime/kv/file_blocks.hpp"

namespace thimble::core {

constexpr uint64_t records_bytes(uint64_t records) {
  return round_up<uint64_t>(records * sizeof(StoredRecord), kFileAlignment);
}

// A view of a file. Opening checks the metadata and the sizes; records and tiles are checked as
// they are used.
struct PrefixFile {
  uint64_t model = 0;
  uint32_t arithmetic = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  uint64_t block_bytes = 0;
  uint64_t state_bytes = 0;
  uint64_t state_format = 0;
  std::span<const uint8_t> widths;
  std::span<const uint16_t> layer_kv_heads;  // empty if every layer with tiles has `kv_heads`
  std::span<const StoredRecord> records;
  TileRegion<const std::byte> tiles;
  std::span<const std::byte> bands;  // all that follows the states

  Status open(std::span<const std::byte> file);
  // Only the records of the blocks. They come first, so a file that is cut short may still have
  // them all.
  static Status read_blocks(std::span<const std::byte> file, std::span<const StoredRecord>& blocks);
  // THIMBLE_REFUSAL_NONE if its blocks were made under this identity, and its bands are intact.
  [[nodiscard]] thimble_refusal compare(const CacheIdentity& identity) const;
};

// The header and the metadata of a file.
struct PrefixHead {
  FileHeader header;
  std::array<std::byte, 128 + sizeof(LayerWidths) + sizeof(uint16_t) * kMaxLayers> metadata;

  static PrefixHead make(const CacheIdentity& identity, uint32_t blocks, uint32_t checkpoints);
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return std::as_bytes(std::span(this, 1)).first(sizeof header + header.metadata_bytes);
  }
};

}  // namespace thimble::core
