// Finds the codes of a vector, as turboquant::quantize does, and writes them into a tile.
#pragma once

#include "backends/scalar/scalar.hpp"
#include "backends/vector/numeric.hpp"
#include "codecs/half.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

using Codes = std::array<uint8_t, turboquant::kMaxSize>;

// Codes are searched for a whole vector of bytes at a time. A size is a multiple of kSlabTerms.
THIMBLE_VECTOR_INLINE bool fills_byte_vectors(std::span<const float> y) {
  return kVectorBytes <= kSlabTerms || y.size() % kVectorBytes == 0;
}

// Codebook::nearest for a vector of bytes, which stands for four vectors of floats.
template <unsigned kBits>
struct LevelSearch {
  static constexpr const turboquant::Codebook& kBook = *turboquant::codebook(kBits);

  THIMBLE_VECTOR_INLINE static Bytes look_up(const std::array<uint8_t, 32>& table, Bytes index) {
    const Bytes low = shuffle(repeat16(table.data()), index);
    if constexpr (kBook.sign_bit() <= 16) return low;
    return index > 15 ? shuffle(repeat16(&table[16]), index & 15) : low;
  }

  // A binary search over the midpoints between magnitudes.
  THIMBLE_VECTOR_INLINE static Bytes nearest(Bytes twice) {
    Bytes index{};
#pragma GCC unroll 8
    for (int bit = kBits - 2; bit >= 0; --bit) {
      const Bytes tried = index | static_cast<int8_t>(1 << bit);
      const auto midpoint = as<UnsignedBytes>(look_up(kBook.midpoints, tried));
      index = as<UnsignedBytes>(twice) >= midpoint ? tried : index;
    }
    return index;
  }
};

// Operand `part` of narrow_unsigned, back from its result.
THIMBLE_VECTOR_INLINE Words widen(Bytes bytes, size_t part) {
  static constexpr auto kIndex = [] {
    std::array<int8_t, 64> index{};
    for (size_t i = 0; i < index.size(); ++i)
      index[i] = i % 4 == 0 ? static_cast<int8_t>(i / 4) : -1;
    return index;
  }();
  return as<Words>(shuffle(bytes, repeat16(&kIndex[16 * part])));
}

// Tries every stretch, and returns the fit of the one whose codes it keeps.
template <unsigned kBits>
THIMBLE_VECTOR turboquant::Fit search_codes(std::span<const float> y, float y_dot_y, Codes& codes) {
  using Search = LevelSearch<kBits>;
  using turboquant::kStretches;
  const float gain = turboquant::lookup_gain(Search::kBook, y_dot_y, y.size());
  std::array<Codes, kStretches.size()> indexes;
  LaneSums y_dot_c[kLanes] = {};
  Lanes c_dot_c{};
  for (size_t trial = 0; trial < kStretches.size(); ++trial) {
    const Floats stretched = splat(gain * kStretches[trial]);
    LaneSums products{};
    Words squares{};
    for (size_t first = 0; first < y.size(); first += kVectorBytes) {
      Floats sizes[4];
      Words twice[4];
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) {
        sizes[i] = abs(load_floats(&y[first + i * kWidth]));
        twice[i] = truncate(sizes[i] * stretched);
      }
      const Bytes index = Search::nearest(narrow_unsigned(twice));
      const Bytes magnitudes = Search::look_up(Search::kBook.magnitudes, index);
      store_vector(&indexes[trial][first], index);
      squares += sum_quad_squares(magnitudes);
      // A level has the sign of its value, so their product is that of their magnitudes.
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; ++i) sizes[i] = sizes[i] * to_floats(widen(magnitudes, i));
      products.add(sizes);
    }
    y_dot_c[trial] = products;
    c_dot_c[trial] = static_cast<float>(sum_words(squares));
  }

  Lanes totals;
  total_each(y_dot_c, totals.data());
  size_t best = 0;
  float best_merit = 0;
#pragma GCC unroll 8
  for (size_t trial = 0; trial < kStretches.size(); ++trial) {
    const float merit = turboquant::Fit{totals[trial], c_dot_c[trial]}.merit();
    best = merit > best_merit ? trial : best;
    best_merit = std::max(best_merit, merit);
  }

  const auto sign_bit = as<Floats>(UnsignedWords{} + Search::kBook.sign_bit());
  for (size_t first = 0; first < y.size(); first += kVectorBytes) {
    Words signs[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      signs[i] =
          as<Words>(keep_where(less(load_floats(&y[first + i * kWidth]), splat(0)), sign_bit));
    }
    store_vector(&codes[first],
                 in_order(load_vector<Bytes>(&indexes[best][first]) | narrow_unsigned(signs)));
  }
  return {totals[best], c_dot_c[best]};
}

// At 8 bits a code is its own level, and there is nothing to search for.
THIMBLE_VECTOR inline turboquant::Fit round_codes(std::span<const float> y, Codes& codes) {
  const float gain = 127.0F / largest_lane(as<Floats>(largest_magnitudes(y.data(), y.size())));
  LaneSums y_dot_c{};
  for (size_t first = 0; first < y.size(); first += kStripSize) {
    round_to_bytes(&y[first], gain).store(&codes[first]);
    Floats products[kStripVectors];
#pragma GCC unroll 8
    for (size_t i = 0; i < kStripVectors; ++i) {
      const size_t at = first + i * kWidth;
      products[i] = load_floats(&y[at]) * to_floats(load_signed_bytes(&codes[at]));
    }
    y_dot_c.add(products);
  }
  return {.y_dot_c = y_dot_c.total()};  // which is all that an unbiased scale needs
}

// A position is one field in the word of every lane of a slab of values.
THIMBLE_VECTOR_INLINE void write_field(std::byte* lanes, PlaneField field, size_t row,
                                       UnsignedWords parts) {
  const unsigned shift = field.shift + static_cast<unsigned>(row % 4) * 8;
  const unsigned mask = field.mask << shift;
  const auto kept = load_vector<UnsignedWords>(lanes + field.offset) & ~mask;
  store_vector(lanes + field.offset, kept | ((parts << shift) & mask));
}

// The width is a constant, since GCC 12 for 32-bit Arm can lose the count of a variable right
// shift.
template <unsigned kBits>
THIMBLE_VECTOR void write_values(size_t row, std::span<const uint8_t> codes, std::byte* slabs) {
  constexpr unsigned kLowBits = low_plane_bits(kBits);
  const PlaneField low = low_field(kBits, row / 4);
  const PlaneField high = high_field(kBits, row / 4);
  for (size_t i = 0; i < codes.size(); i += kWidth) {
    std::byte* lanes = slabs + i / kSlabLanes * slab_bytes(kBits) + i % kSlabLanes * 4;
    const auto parts = as<UnsignedWords>(load_signed_bytes(&codes[i]));
    write_field(lanes, low, row, parts);
    if constexpr (kLowBits < kBits) write_field(lanes, high, row, parts >> kLowBits);
  }
}

THIMBLE_VECTOR inline bool encode_f16(Side side, uint32_t row, std::span<const float> vector,
                                      std::byte* halves) {
  const float largest = max_abs(vector);
  if (!is_finite(largest) || largest > kLargestF16) return false;
  for (size_t first = 0; first < vector.size(); first += kWidth) {
    std::array<uint16_t, kWidth> rounded;
    store_f16(rounded.data(), flush(load_floats(&vector[first])));
    for (size_t i = 0; i < kWidth; ++i) {
      store(halves + f16_place(side, vector.size(), row, first + i), rounded[i]);
    }
  }
  return true;
}

THIMBLE_VECTOR inline bool encode(const TileFormat& format, Side side, uint32_t row,
                                  std::span<const float> vector, std::byte* tile) {
  const unsigned bits = format.widths.of(side);
  if (bits == kF16Bits) return encode_f16(side, row, vector, tile + format.offset(side));
  if (!fills_byte_vectors(vector)) return scalar::encode(format, side, row, vector, tile);
  LaneSums squares{};
  for (size_t i = 0; i < vector.size(); i += kLanes) squares.add_products(&vector[i], &vector[i]);
  const float y_dot_y = squares.total();
  // Neither of these has codes to search for.
  if (!is_finite(y_dot_y) || y_dot_y < kTiny) {
    return scalar::encode(format, side, row, vector, tile);
  }

  Codes codes;
  turboquant::Fit fit;
  visit_width(bits, [&](auto width) {
    if constexpr (width.value == 8) {
      fit = round_codes(vector, codes);
    } else {
      fit = search_codes<width.value>(vector, y_dot_y, codes);
    }
  });
  const float scale = fit.scale(turboquant::Scale::kUnbiased, y_dot_y);
  const auto used = std::span(codes).first(vector.size());
  if (side == Side::kKey) {
    write_row(format, side, row, used, scale, tile);
  } else {
    write_scale(format, side, row, scale, tile);
    std::byte* slabs = tile + format.offset(side) + kTileScaleBytes;
    visit_width(bits, [&](auto width) { write_values<width.value>(row, used, slabs); });
  }
  return true;
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
