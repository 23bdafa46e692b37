// Seeded products and attention in static memory, for programs that have no heap.
#pragma once

#include "backends/scalar/scalar.hpp"
#include "codecs/half.hpp"

extern "C" {
__attribute__((format(printf, 1, 2))) void print(const char* format, ...);
uint32_t board_clock_ms();
}

namespace thimble::core::on_board {

inline uint32_t below(uint32_t limit, Random& random) {
  return static_cast<uint32_t>(random.next() >> 32U) % limit;
}

// Evenly in (-1, 1), and without doubles, which most boards emulate.
inline float spread(Random& random) { return static_cast<float>(below(65535, random)) / 32767 - 1; }

// The first five fill all codes with one byte. Between them they give every format's lowest and
// highest level, and go with the largest factors, so that any sum that can overflow does.
inline constexpr std::array<uint8_t, 5> kExtremeBytes = {0x00, 0xFF, 0x80, 0x7F, 0x77};
inline constexpr uint32_t kRandomFill = kExtremeBytes.size();
inline constexpr uint32_t kSpoiltFill = kRandomFill + 3;

inline void fill_codes(std::span<std::byte> bytes, uint32_t fill, Random& random) {
  for (size_t at = 0; at < bytes.size(); at += 8) {
    store(&bytes[at],
          fill < kRandomFill ? kExtremeBytes[fill] * 0x0101010101010101U : random.next());
  }
}

// A file's data is aligned to 8 bytes, and this to no more.
template <size_t kBytes>
struct FileBytes {
  std::span<std::byte> first(size_t size) { return std::span(bytes).subspan(8, size); }

  alignas(16) std::array<std::byte, kBytes + 8> bytes;
};

class ProductCase {
 public:
  static constexpr uint32_t kMostRows = 64;
  static constexpr uint32_t kMostColumns = 576;
  static constexpr uint32_t kMostTokens = 33;

  // Later fills than kRandomFill have scales of any size, down to subnormals and 0. kSpoiltFill has
  // some that are not finite, and such an input.
  void seed(Matrix shape, uint32_t tokens, uint32_t fill, Random& random) {
    const bool odd_scales = fill > kRandomFill;
    const std::span data = weights_.first(static_cast<size_t>(shape.bytes()));
    fill_codes(data, fill, random);
    const auto fill_halves = [&](size_t first, size_t bytes) {
      for (size_t at = first; at < first + bytes; at += 2) {
        uint32_t any = below(0x7C00, random) >> below(16, random) | below(2, random) << 15U;
        if (fill == kSpoiltFill && below(64, random) == 0) any |= 0x7C00U;
        store(&data[at], odd_scales ? static_cast<uint16_t>(any) : to_f16(spread(random) / 16));
      }
    };
    const size_t strip_bytes = weight_strip_bytes(shape.type);
    const size_t end = shape.row_scales_offset(0);
    for (size_t at = 0; at < end; at += strip_bytes) {
      fill_halves(at,
                  shape.type == WeightType::kF16 ? strip_bytes : weight_header_bytes(shape.type));
    }
    fill_halves(end, data.size() - end);
    matrix_ = {data.data(), shape.type, shape.rows, shape.columns};
    tokens_ = tokens;
    const std::span values = std::span(values_).first(tokens * shape.columns);
    const float size = odd_scales && below(2, random) == 0 ? 1e-11F : 1;
    const float sign = below(2, random) == 0 ? 1 : -1;
    for (size_t i = 0; i < values.size(); ++i) {
      const float extreme = i / kStripSize % 2 == 0 ? sign : -sign;
      values[i] = flush_tiny(size * (fill < kRandomFill ? extreme : spread(random)));
    }
    if (fill == kSpoiltFill && tokens > 1) values.back() = std::numeric_limits<float>::infinity();
    scalar::quantize(values, strips_.data());
  }

  void multiply(const Backend& backend, Range panels, float* out) const {
    backend.multiply(matrix_, panels, {values_.data(), strips_.data(), tokens_}, out);
  }

 private:
  FileBytes<2 * kMostRows * kMostColumns> weights_;
  std::array<float, kMostTokens * kMostColumns> values_;
  std::array<ActivationStrip, kMostTokens * kMostColumns / kStripSize> strips_;
  Matrix matrix_;
  uint32_t tokens_ = 0;
};

class AttentionCase {
 public:
  static constexpr size_t kMostChannels = turboquant::kMaxSize;

  // The first query sees the rows [hidden, visible), and later ones see a few rows further on.
  void seed(const TileFormat& format, uint32_t count, Range seen, uint32_t fill, Random& random) {
    const size_t size = format.head_size;
    segment_ = {format, 0, {}, phases_.data()};
    segment_.opening = 1 + below(2, random) * below(40, random);
    for (float& value : std::span(phases_).first(kSegmentTiles * size)) value = spread(random);
    const auto limit = static_cast<uint32_t>(query_limit(format.widths.key));
    count_ = count;
    for (uint32_t q = 0; q < count; ++q) {
      Query& query = queries_[q];
      query = {.values = &floats_[q * size],
               .codes = &codes_[q * size],
               .scale = fill < kRandomFill ? 1e-5F : 1e-3F,
               .centre = &floats_[q * size],
               .first_offset = spread(random),
               .visible = seen.end + q / 2,
               .hidden = seen.begin == 0 ? 0 : seen.begin + q / 2};
      for (size_t i = q * size; i < (q + 1) * size; ++i) {
        const uint32_t raised =
            fill < kRandomFill ? q % 2 * 2 * limit : below(2 * limit + 1, random);
        codes_[i] = static_cast<int8_t>(raised - limit);
        query.code_sum += codes_[i];
        floats_[i] = spread(random) / 4;
      }
    }
    const size_t tiles = ceil_div(segment_.visible(queries_[count - 1]), kTileTokens);
    for (size_t i = 0; i < tiles; ++i) {
      const std::span tile = tiles_[i].first(format.bytes());
      fill_codes(tile, fill, random);
      for (const Side side : {Side::kKey, Side::kValue}) seed_floats(tile, side, fill, random);
      segment_.tiles[i] = tile.data();
    }
  }

  // Fills `out` with the queries' sums, and then their partials.
  void attend(const Backend& backend, float* out) {
    std::array<Partial, kMaxQueries> partials;
    backend.attend(segment_, {queries_.data(), count_}, scratch_, partials.data(), out);
    std::memcpy(out + count_ * segment_.format.head_size, partials.data(),
                count_ * sizeof(Partial));
  }

 private:
  void seed_floats(std::span<std::byte> tile, Side side, uint32_t fill, Random& random) const {
    const TileFormat& format = segment_.format;
    if (format.widths.of(side) == kF16Bits) {
      for (size_t at = 0; at < side_bytes(format.head_size, kF16Bits); at += 2) {
        store(&tile[format.offset(side) + at], to_f16(2 * spread(random)));
      }
      return;
    }
    for (size_t row = 0; row < kTileTokens; ++row) {
      const uint32_t steps = fill < kRandomFill ? 5 : below(12, random);
      if (format.is_banded()) {
        tile[band_scale_place(side, row)] = static_cast<std::byte>(steps);
      } else {
        write_scale(format, side, row, static_cast<float>(steps) / 256, tile.data());
      }
    }
  }

  std::array<FileBytes<2 * side_bytes(kMostChannels, kF16Bits)>, kSegmentTiles> tiles_;
  std::array<float, kSegmentTiles * kMostChannels> phases_;
  std::array<float, kMaxQueries * kMostChannels> floats_;
  alignas(4) std::array<int8_t, kMaxQueries * kMostChannels> codes_;
  AttendScratch scratch_;
  std::array<Query, kMaxQueries> queries_;
  uint32_t count_ = 0;
  Segment segment_;
};

}  // namespace thimble::core::on_board
