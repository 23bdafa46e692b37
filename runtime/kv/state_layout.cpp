#include "runtime/kv/state_layout.hpp"

#include <algorithm>

namespace thimble::core {
namespace {

uint64_t ring_bytes(const Shape& shape, const KvFormat& window_format) {
  return uint64_t{shape.ring_tiles()} * window_format.block_bytes();
}

}  // namespace

StatePart state_part(const Shape& shape, const KvFormat& window_format, uint32_t layer) {
  const LayerKind kind = shape.kinds[layer];
  if (attends(kind)) {
    const TileSlot tiles = window_format.layer_slot(layer);
    return {tiles.offset * shape.ring_tiles(), tiles.bytes * shape.ring_tiles()};
  }
  const size_t bytes = shape.state_floats(kind) * sizeof(float);
  const auto earlier =
      static_cast<size_t>(std::count(shape.kinds.begin(), shape.kinds.begin() + layer, kind));
  return {static_cast<size_t>(ring_bytes(shape, window_format)) + earlier * bytes, bytes};
}

StateLayout::StateLayout(const Shape& shape, const KvFormat& block_format,
                         const KvFormat& window_format)
    : full_{ring_bytes(shape, window_format) + shape.recurrent_bytes(), block_format.banded_tiles(),
            block_format.head_size()},
      window_{full_.end(), window_format.banded_tiles(), window_format.head_size()} {}

StatePart StateLayout::recent_part(LayerKind kind, const KvFormat& format, uint32_t layer) const {
  const Region& region = kind == LayerKind::kWindow ? window_ : full_;
  return {static_cast<size_t>(region.offset) + format.banded_before(layer) * region.head_bytes(),
          format.bands(layer).size() * region.head_bytes()};
}

void StateLayout::clear_unseen(std::span<std::byte> state, uint32_t position) const {
  const uint32_t block = position / kTileTokens;
  const bool reads_one_block = recent_start(position) == block * kTileTokens;
  for (const Region& region : {full_, window_}) {
    const RecentWindow window{state.data() + region.offset};
    for (uint32_t head = 0; head < region.heads; ++head) {
      const TileFormat format = TileFormat::widest_bands(region.head_size);
      clear_rows(format, position % kTileTokens + 1, kTileTokens,
                 window.tile(region.head_size, head, block));
      if (reads_one_block) {
        std::fill_n(window.tile(region.head_size, head, block + 1), format.bytes(), std::byte{0});
      }
    }
  }
}

}  // namespace thimble::core
