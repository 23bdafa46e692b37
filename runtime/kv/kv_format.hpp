// The widths of every layer, and where their tiles lie in a block.
#pragma once

#include <array>
#include <span>

#include "codecs/kv_tile.hpp"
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
  KvFormat(const Shape& shape, const LayerWidths& widths) {
    for (uint32_t index = 0; index < shape.layers; ++index) {
      const LayerShape layer = shape.layer(index);
      add_layer(layer.kv_heads, {layer.head_size, attends(layer.kind) ? widths[index] : kNoWidths});
    }
  }

  // Drops the tiles of all layers but those of one kind.
  void keep_only(const Shape& shape, LayerKind kind) {
    layers_ = 0;
    for (uint32_t index = 0; index < shape.layers; ++index) {
      const LayerShape layer = shape.layer(index);
      add_layer(layer.kv_heads, {layer.head_size, layer.kind == kind ? widths_[index] : kNoWidths});
    }
  }

  [[nodiscard]] uint32_t layers() const { return layers_; }
  // How many tiles a layer has in a block: one for each KV head, or none.
  [[nodiscard]] uint32_t tiles_in(uint32_t layer) const {
    const auto each = static_cast<uint32_t>(tile(layer).bytes());
    return each == 0 ? 0 : (offsets_[layer + 1] - offsets_[layer]) / each;
  }
  [[nodiscard]] std::span<const Widths> widths() const { return std::span(widths_).first(layers_); }
  [[nodiscard]] TileFormat tile(uint32_t layer) const {
    return {head_sizes_[layer], widths_[layer]};
  }
  [[nodiscard]] size_t block_bytes() const { return offsets_[layers_]; }

  [[nodiscard]] TileSlot slot(uint32_t layer, uint32_t head) const {
    return {offsets_[layer] + head * tile(layer).bytes(), tile(layer).bytes()};
  }

  // Calls visit(tile format, slot) for each tile of a block, in order.
  template <typename Visit>
  void for_each_tile(Visit visit) const {
    for (uint32_t layer = 0; layer < layers_; ++layer) {
      const uint32_t heads = tiles_in(layer);
      for (uint32_t head = 0; head < heads; ++head) visit(tile(layer), slot(layer, head));
    }
  }

  // The scales are counted too.
  [[nodiscard]] double bits_per_value() const {
    double values = 0;
    for_each_tile([&](const TileFormat& format, TileSlot) {
      values += 2.0 * format.head_size * kTileTokens;
    });
    return values == 0 ? 0 : 8.0 * static_cast<double>(block_bytes()) / values;
  }

  bool operator==(const KvFormat&) const = default;

 private:
  void add_layer(uint32_t kv_heads, const TileFormat& format) {
    head_sizes_[layers_] = static_cast<uint16_t>(format.head_size);
    widths_[layers_] = format.widths;
    offsets_[layers_ + 1] = offsets_[layers_] + static_cast<uint32_t>(kv_heads * format.bytes());
    ++layers_;
  }

  uint32_t layers_ = 0;
  std::array<uint16_t, kMaxLayers> head_sizes_{};
  LayerWidths widths_{};
  std::array<uint32_t, kMaxLayers + 1> offsets_{};
};

// A session's state is a ring of the window layers' tiles, and then each recurrent layer's floats.
inline uint64_t ring_bytes(const Shape& shape, const KvFormat& window_format) {
  return uint64_t{shape.ring_tiles()} * window_format.block_bytes();
}

// Where one layer's part of that state lies. That of a layer with full attention is empty.
struct StatePart {
  size_t offset = 0;
  size_t bytes = 0;
};

inline StatePart state_part(const Shape& shape, const KvFormat& window_format, uint32_t layer) {
  const LayerKind kind = shape.kinds[layer];
  if (attends(kind)) {
    const TileSlot first = window_format.slot(layer, 0);
    return {first.offset * shape.ring_tiles(),
            first.bytes * window_format.tiles_in(layer) * shape.ring_tiles()};
  }
  const size_t bytes = shape.state_floats(kind) * sizeof(float);
  const auto earlier =
      static_cast<size_t>(std::count(shape.kinds.begin(), shape.kinds.begin() + layer, kind));
  return {static_cast<size_t>(ring_bytes(shape, window_format)) + earlier * bytes, bytes};
}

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
