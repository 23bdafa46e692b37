#include "codecs/kv_tile.hpp"

#include <array>

#include "codecs/half.hpp"
#include "codecs/numeric.hpp"
#include "codecs/turboquant.hpp"

namespace thimble::core {
namespace {

// Replaces one field in each of the four bytes of a lane's quad.
void merge_quad(std::byte* slab, PlaneField field, size_t lane, uint32_t parts, uint32_t bytes) {
  std::byte* at = slab + field.offset + lane * 4;
  const uint32_t mask = bytes * field.mask;
  store(at, (load<uint32_t>(at) & ~(mask << field.shift)) | (parts & mask) << field.shift);
}

// write_code for a whole row, with the fields worked out once and keys moved four at a time.
void write_plane(Side side, unsigned bits, bool high, size_t row, std::span<const uint8_t> codes,
                 std::byte* slabs) {
  const unsigned drop = high ? low_plane_bits(bits) : 0;
  const auto field = [&](size_t quad) {
    return high ? high_field(bits, quad) : low_field(bits, quad);
  };
  if (side == Side::kKey) {
    const CodePlace first = code_place(side, codes.size(), row, 0);
    for (size_t quad = 0; quad < kSlabQuads; ++quad) {
      const PlaneField where = field(quad);
      for (size_t slab = 0; slab < codes.size() / kSlabTerms; ++slab) {
        const auto four =
            load<uint32_t>(std::as_bytes(codes).data() + slab * kSlabTerms + quad * 4);
        merge_quad(slabs + (first.slab + slab) * slab_bytes(bits), where, first.lane, four >> drop,
                   0x01010101U);
      }
    }
    return;
  }
  PlaneField where = field(row / 4);
  where.shift += static_cast<unsigned>(row % 4) * 8;
  for (size_t slab = 0; slab < codes.size() / kSlabLanes; ++slab) {
    // A local copy, so that the compiler knows that the stores cannot change it.
    const auto lanes =
        load<std::array<uint8_t, kSlabLanes>>(std::as_bytes(codes).data() + slab * kSlabLanes);
    for (size_t lane = 0; lane < kSlabLanes; ++lane) {
      merge_quad(slabs + slab * slab_bytes(bits), where, lane, uint32_t{lanes[lane]} >> drop, 1);
    }
  }
}

}  // namespace

void write_scale(const TileFormat& format, Side side, size_t row, float scale, std::byte* tile) {
  store(tile + format.offset(side) + 2 * row, to_bf16(flush_tiny(scale)));
}

void write_row(const TileFormat& format, Side side, size_t row, std::span<const uint8_t> codes,
               float scale, std::byte* tile) {
  const unsigned bits = format.widths.of(side);
  std::byte* scales = tile + format.offset(side);
  write_scale(format, side, row, scale, tile);
  write_plane(side, bits, false, row, codes, scales + kTileScaleBytes);
  if (bits != low_plane_bits(bits)) {
    write_plane(side, bits, true, row, codes, scales + kTileScaleBytes);
  }
}

void read_row(const TileFormat& format, Side side, size_t row, const std::byte* tile,
              std::span<float> values) {
  const unsigned bits = format.widths.of(side);
  const std::byte* start = tile + format.offset(side);
  const turboquant::Codebook* book = turboquant::codebook(bits);
  for (size_t channel = 0; channel < format.head_size; ++channel) {
    if (book == nullptr) {
      values[channel] =
          from_f16(load<uint16_t>(start + f16_place(side, format.head_size, row, channel)));
      continue;
    }
    const CodePlace place = code_place(side, format.head_size, row, channel);
    const std::byte* slab = start + kTileScaleBytes + place.slab * slab_bytes(bits);
    values[channel] =
        from_bf16(load<uint16_t>(start + 2 * row)) *
        static_cast<float>(book->level(read_code(slab, bits, place.lane, place.term)));
  }
}

void clear_rows(const TileFormat& format, size_t first_row, std::byte* tile) {
  static constexpr std::array<uint8_t, turboquant::kMaxSize> kZeros{};
  for (const Side side : {Side::kKey, Side::kValue}) {
    for (size_t row = first_row; row < kTileTokens; ++row) {
      if (format.widths.of(side) != kF16Bits) {
        write_row(format, side, row, std::span(kZeros).first(format.head_size), 0, tile);
        continue;
      }
      for (size_t channel = 0; channel < format.head_size; ++channel) {
        store(tile + format.offset(side) + f16_place(side, format.head_size, row, channel),
              uint16_t{0});
      }
    }
  }
}

}  // namespace thimble::core
