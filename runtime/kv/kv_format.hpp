// The formats of the tiles of one kind of layer, and where they lie in a block.
#pragma once

#include <array>
#include <span>

#include "codecs/checksum.hpp"
#include "codecs/kv_tile.hpp"
#include "runtime/base/layout.hpp"
#include "runtime/model/model.hpp"

namespace thimble::core {

using LayerWidths = std::array<Widths, kMaxLayers>;

// One head of one layer. `offset` is the size of all the tiles before it in a block.
struct TileSlot {
  size_t offset;
  size_t bytes;
};

class KvFormat {
 public:
  KvFormat() = default;

  // bands_of(layer, head) is asked for the tiles of each layer that has kBandedWidths. Their table
  // comes from `layout`. If that only counts, so does the format: it has sizes, but no slots.
  template <typename BandsOf>
  KvFormat(const Shape& shape, LayerKind kind, const LayerWidths& widths, BandsOf bands_of,
           Layout& layout)
      : layers_(shape.layers), head_size_(shape.first_of(kind).head_size) {
    for (uint32_t layer = 0; layer < layers_; ++layer) {
      widths_[layer] = shape.kinds[layer] == kind ? widths[layer] : kNoWidths;
      const uint32_t heads = is_banded(layer) ? shape.sizes[layer].kv_heads : 0;
      banded_before_[layer + 1] = static_cast<uint16_t>(banded_before_[layer] + heads);
    }
    bands_ = layout.take<TileBands>(banded_tiles());
    band_offsets_ = layout.take<uint32_t>(banded_tiles());
    uint32_t offset = 0;
    for (uint32_t layer = 0; layer < layers_; ++layer) {
      for (uint32_t head = 0; head < shape.sizes[layer].kv_heads; ++head) {
        TileFormat format = tile(layer);
        if (format.is_banded()) {
          format.bands = bands_of(layer, head);
          note_bands(banded_before_[layer] + head, format.bands, offset);
        }
        offset += static_cast<uint32_t>(format.bytes());
      }
      offsets_[layer + 1] = offset;
    }
  }

  [[nodiscard]] uint32_t layers() const { return layers_; }
  [[nodiscard]] uint32_t head_size() const { return head_size_; }
  [[nodiscard]] std::span<const Widths> widths() const { return std::span(widths_).first(layers_); }
  [[nodiscard]] size_t block_bytes() const { return offsets_[layers_]; }

  // Without its bands, which differ from head to head.
  [[nodiscard]] TileFormat tile(uint32_t layer) const { return {head_size_, widths_[layer]}; }
  // All of a layer's tiles in a block.
  [[nodiscard]] TileSlot layer_slot(uint32_t layer) const {
    return {offsets_[layer], offsets_[layer + 1] - offsets_[layer]};
  }
  // How many tiles a layer has in a block: one for each KV head, or none.
  [[nodiscard]] uint32_t tiles_in(uint32_t layer) const {
    if (is_banded(layer)) return banded_before(layer + 1) - banded_before(layer);
    const size_t each = tile(layer).bytes();
    return each == 0 ? 0 : static_cast<uint32_t>(layer_slot(layer).bytes / each);
  }
  [[nodiscard]] TileSlot slot(uint32_t layer, uint32_t head) const {
    if (!is_banded(layer))
      return {offsets_[layer] + head * tile(layer).bytes(), tile(layer).bytes()};
    const size_t index = banded_before(layer) + head;
    return {band_offsets_[index], bands_[index].bytes()};
  }

  // Calls visit(tile format, slot) for each tile of a block, in order.
  template <typename Visit>
  void for_each_tile(Visit visit) const {
    for (uint32_t layer = 0; layer < layers_; ++layer) {
      TileFormat format = tile(layer);
      const uint32_t heads = tiles_in(layer);
      for (uint32_t head = 0; head < heads; ++head) {
        if (format.is_banded()) format.bands = bands(layer)[head];
        visit(format, slot(layer, head));
      }
    }
  }

  // ---- Banded tiles, which are numbered in their order in a block ----

  [[nodiscard]] bool is_banded(uint32_t layer) const { return widths_[layer] == kBandedWidths; }
  [[nodiscard]] uint32_t banded_before(uint32_t layer) const { return banded_before_[layer]; }
  [[nodiscard]] uint32_t banded_tiles() const { return banded_before(layers_); }
  [[nodiscard]] std::span<const TileBands> bands() const { return bands_; }
  // Empty unless the layer is banded.
  [[nodiscard]] std::span<const TileBands> bands(uint32_t layer) const {
    return bands_.subspan(banded_before(layer), banded_before(layer + 1) - banded_before(layer));
  }
  // 0 if there are none.
  [[nodiscard]] uint64_t bands_hash() const { return bands_hash_; }

 private:
  void note_bands(size_t index, const TileBands& bands, uint32_t offset) {
    bands_hash_ = checksum_of(bands, bands_hash_);
    if (bands_.empty()) return;
    bands_[index] = bands;
    band_offsets_[index] = offset;
  }

  uint32_t layers_ = 0;
  uint32_t head_size_ = 0;
  LayerWidths widths_{};
  std::array<uint32_t, kMaxLayers + 1> offsets_{};
  std::array<uint16_t, kMaxLayers + 1> banded_before_{};
  std::span<TileBands> bands_;
  std::span<uint32_t> band_offsets_;
  uint64_t bands_hash_ = 0;
};

// The tiles of `capacity` blocks, in the arena or in a file. They are ordered by head and then by
// block, so that attention streams through a head's neighbouring blocks.
template <typename Byte>
struct TileRegion {
  Byte* base = nullptr;
  uint32_t capacity = 0;
  Byte* states = nullptr;  // of the checkpoints, which are numbered on from `capacity`

  [[nodiscard]] TileRegion<const Byte> read_only() const { return {base, capacity, states}; }
  [[nodiscard]] Byte* tile(TileSlot slot, uint32_t block) const {
    return base + slot.offset * capacity + slot.bytes * block;
  }
  [[nodiscard]] std::span<Byte> state(uint32_t number, uint64_t bytes) const {
    return {states + static_cast<size_t>((number - capacity) * bytes), static_cast<size_t>(bytes)};
  }
};

}  // namespace thimble::core
