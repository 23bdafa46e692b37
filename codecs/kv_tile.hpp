// A tile: the keys and values of 32 positions of one KV head. docs/kv-format.md specifies it.
//
//   | key scales | key codes | value scales | value codes |      every part 64-byte aligned
//
// A scale is a bfloat16 per position. Keys are slabs whose lanes are positions, values are slabs
// whose lanes are channels. An f16 side has no scales: keys are [channel][position] and values
// [position][channel].
//
// A banded tile has one line of scales, a byte each, and then a slab for each band:
//
//   | scales | key bands | value bands |
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "codecs/bands.hpp"
#include "codecs/slab.hpp"
#include "codecs/turboquant.hpp"

namespace thimble::core {

inline constexpr uint32_t kTileTokens = 32;
inline constexpr size_t kTileScaleBytes = size_t{2} * kTileTokens;
inline constexpr uint8_t kF16Bits = 16;
// Stands in place of a width, on both sides, where each band of each head has its own.
inline constexpr uint8_t kBandedBits = 17;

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

// The same for a band's width.
template <unsigned kBits = 1, typename Visit>
void visit_band_width(unsigned bits, Visit visit) {
  if (bits == kBits) return visit(std::integral_constant<unsigned, kBits>());
  if constexpr (kBits < kWidestBand) visit_band_width<kBits + 1>(bits, visit);
}

// The levels of a whole side of this width, or of a band.
template <unsigned kBits, bool kBanded>
inline constexpr const turboquant::Codebook& kBookOf = kBanded ? band_book(kBits)
                                                               : *turboquant::codebook(kBits);

// The widths of a layer that has no tiles.
inline constexpr Widths kNoWidths = {0, 0};
inline constexpr Widths kBandedWidths = {kBandedBits, kBandedBits};

struct TileBands {
  BandWidths key, value;

  [[nodiscard]] constexpr BandWidths of(Side side) const {
    return side == Side::kKey ? key : value;
  }
  [[nodiscard]] constexpr size_t bytes() const {
    return kLineBytes * (1 + key.total() + value.total());
  }
  bool operator==(const TileBands&) const = default;
};

struct TileFormat {
  uint32_t head_size = 0;
  Widths widths;
  TileBands bands;  // only with kBandedWidths

  // The format of the recent window's tiles. No banded tile is larger.
  static constexpr TileFormat widest_bands(uint32_t head_size) {
    const BandWidths widest = BandWidths::all(head_size / kBandChannels, kWidestBand);
    return {head_size, kBandedWidths, {widest, widest}};
  }
  // The largest tile that a layer with these widths can have.
  static constexpr TileFormat largest(uint32_t head_size, Widths widths) {
    return widths == kBandedWidths ? widest_bands(head_size) : TileFormat{head_size, widths};
  }

  [[nodiscard]] constexpr bool is_banded() const { return widths.key == kBandedBits; }
  [[nodiscard]] constexpr size_t band_count() const { return head_size / kBandChannels; }
  [[nodiscard]] constexpr bool is_valid() const {
    const auto exists = [](unsigned bits) {
      return bits == kF16Bits || turboquant::codebook(bits) != nullptr;
    };
    if (!turboquant::is_vector_size(head_size)) return false;
    if (widths != kBandedWidths) return exists(widths.key) && exists(widths.value);
    return head_size <= kMaxBandedSize && bands.key.is_valid(band_count()) &&
           bands.value.is_valid(band_count());
  }
  // Whether every CPU backend takes it. The vector ones leave other valid formats to the scalar
  // one.
  [[nodiscard]] constexpr bool suits_kernels() const { return head_size % kSlabTerms == 0; }
  [[nodiscard]] constexpr size_t bytes() const {
    if (is_banded()) return bands.bytes();
    return side_bytes(head_size, widths.key) + side_bytes(head_size, widths.value);
  }
  // Where a side starts: at its scales if it has any of its own, and otherwise at its data.
  [[nodiscard]] constexpr size_t offset(Side side) const {
    if (is_banded()) return kLineBytes * (1 + (side == Side::kKey ? 0 : bands.key.total()));
    return side == Side::kKey ? 0 : side_bytes(head_size, widths.key);
  }
};

// Calls visit(width as a constant, band, offset of its slab in the tile) for each band of a side.
template <typename Visit>
void for_each_band(const TileFormat& format, Side side, Visit visit) {
  size_t offset = format.offset(side);
  for (size_t band = 0; band < format.band_count(); ++band) {
    const unsigned bits = format.bands.of(side).of(band);
    visit_band_width(bits, [&](auto constant) { visit(constant, band, offset); });
    offset += slab_bytes(bits);
  }
}

// The slab, counted from a side's first, and the place in it of one code.
struct CodePlace {
  size_t slab;
  size_t lane;
  size_t term;
};

// A band of keys is a slab too: its first 16 terms are of the first 16 rows, and the rest of the
// other rows.
constexpr CodePlace band_code_place(Side side, size_t row, size_t channel) {
  if (side == Side::kValue) return {channel / kBandChannels, channel % kBandChannels, row};
  return {channel / kBandChannels, row % kSlabLanes,
          row / kSlabLanes * kBandChannels + channel % kBandChannels};
}

// If 16 channels of the keys are left over after the whole slabs, they come last, laid out as a
// band.
constexpr CodePlace code_place(Side side, size_t head_size, size_t row, size_t channel) {
  const size_t depth = head_size / kSlabTerms;
  if (side == Side::kValue || channel >= depth * kSlabTerms)
    return band_code_place(side, row, channel);
  return {row / kSlabLanes * depth + channel / kSlabTerms, row % kSlabLanes, channel % kSlabTerms};
}

// The offset of a scale in a banded tile. Neighbouring rows are a word apart, so that a vector of
// words reads them with a shift and a mask.
constexpr size_t band_scale_place(Side side, size_t row) {
  return row % kSlabLanes * 4 + (side == Side::kKey ? 0 : 2) + row / kSlabLanes;
}

// The byte offset of one half in an f16 side.
constexpr size_t f16_place(Side side, size_t head_size, size_t row, size_t channel) {
  return 2 * (side == Side::kKey ? channel * kTileTokens + row : row * head_size + channel);
}

float read_scale(const TileFormat& format, Side side, size_t row, const std::byte* tile);
// Not for a banded tile, and nor is the next.
void write_scale(const TileFormat& format, Side side, size_t row, float scale, std::byte* tile);

// Stores one position's codes (one to a byte) and scale on a quantized side.
void write_row(const TileFormat& format, Side side, size_t row, std::span<const uint8_t> codes,
               float scale, std::byte* tile);

// Stores one position on a side of a banded tile.
inline void write_bands(const TileFormat& format, Side side, size_t row, const BandedRow& encoded,
                        std::byte* tile) {
  tile[band_scale_place(side, row)] = std::byte{encoded.scale};
  const BandWidths widths = format.bands.of(side);
  std::byte* slab = tile + format.offset(side);
  for (size_t band = 0; band < format.band_count(); ++band) {
    const auto codes = load<std::array<uint8_t, kBandChannels>>(
        std::as_bytes(std::span(encoded.codes)).data() + band * kBandChannels);
    const unsigned bits = widths.of(band);
    if (side == Side::kKey) {
      write_half_lane(slab, bits, row % kSlabLanes, row / kSlabLanes, codes);
    } else {
      write_term(slab, bits, row, codes);
    }
    slab += slab_bytes(bits);
  }
}

// What a row stands for: scale times level (still rotated and conditioned), or the halves.
void read_row(const TileFormat& format, Side side, size_t row, const std::byte* tile,
              std::span<float> values);

// Zeroes the rows [first_row, end_row).
void clear_rows(const TileFormat& format, size_t first_row, size_t end_row, std::byte* tile);

}  // namespace thimble::core
