// A tile: the keys and values of 32 positions of one KV head. docs/kv-format.md specifies it.
//
//   | key scales | key codes | value scales | value codes |      every part 64-byte aligned
//
// A scale is a bfloat16 per position. Keys are slabs whose lanes are positions, values are slabs
// whose lanes are channels. An f16 side has no scales: keys are [channel][position] and values
// [position][channel].
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "codecs/slab.hpp"
#include "codecs/turboquant.hpp"

namespace thimble::core {

inline constexpr uint32_t kTileTokens = 32;
inline constexpr size_t kTileScaleBytes = size_t{2} * kTileTokens;
inline constexpr uint8_t kF16Bits = 16;

enum class Side : uint8_t { kKey, kValue };

struct Widths {
  uint8_t key = kF16Bits;
  uint8_t value = kF16Bits;

  [[nodiscard]] constexpr uint8_t of(Side side) const { return side == Side::kKey ? key : value; }
  bool operator==(const Widths&) const = default;
};

constexpr size_t side_bytes(size_t head_size, unsigned bits) {
  const bool has_scales = bits != kF16Bits && bits != 0;
  return head_size * kTileTokens * bits / 8 + (has_scales ? kTileScaleBytes : 0);
}

// Calls `visit` with a quantized side's width as a constant.
template <size_t kIndex = 0, typename Visit>
void visit_width(unsigned bits, Visit visit) {
  if constexpr (kIndex < turboquant::kWidths.size()) {
    constexpr unsigned kBits = turboquant::kWidths[kIndex];
    if (bits == kBits) return visit(std::integral_constant<unsigned, kBits>());
    visit_width<kIndex + 1>(bits, visit);
  }
}

// The widths of a layer that has no tiles.
inline constexpr Widths kNoWidths = {0, 0};

struct TileFormat {
  uint32_t head_size = 0;
  Widths widths;

  [[nodiscard]] constexpr bool is_valid() const {
    const auto exists = [](unsigned bits) {
      return bits == kF16Bits || turboquant::codebook(bits) != nullptr;
    };
    return turboquant::is_supported_size(head_size) && exists(widths.key) && exists(widths.value);
  }
  [[nodiscard]] constexpr size_t bytes() const {
    return side_bytes(head_size, widths.key) + side_bytes(head_size, widths.value);
  }
  [[nodiscard]] constexpr size_t offset(Side side) const {
    return side == Side::kKey ? 0 : side_bytes(head_size, widths.key);
  }
};

// The slab, counted from a side's first, and the place in it of one code.
struct CodePlace {
  size_t slab;
  size_t lane;
  size_t term;
};

constexpr CodePlace code_place(Side side, size_t head_size, size_t row, size_t channel) {
  if (side == Side::kValue) return {channel / kSlabLanes, channel % kSlabLanes, row};
  return {row / kSlabLanes * (head_size / kSlabTerms) + channel / kSlabTerms, row % kSlabLanes,
          channel % kSlabTerms};
}

// The byte offset of one half in an f16 side.
constexpr size_t f16_place(Side side, size_t head_size, size_t row, size_t channel) {
  return 2 * (side == Side::kKey ? channel * kTileTokens + row : row * head_size + channel);
}

void write_scale(const TileFormat& format, Side side, size_t row, float scale, std::byte* tile);

// Stores one position's codes (one to a byte) and scale on a quantized side.
void write_row(const TileFormat& format, Side side, size_t row, std::span<const uint8_t> codes,
               float scale, std::byte* tile);

// What a row stands for: scale times level (still rotated and conditioned), or the halves.
void read_row(const TileFormat& format, Side side, size_t row, const std::byte* tile,
              std::span<float> values);

// Zeroes every row from `first_row` on.
void clear_rows(const TileFormat& format, size_t first_row, std::byte* tile);

}  // namespace thimble::core
