// Finds the codes of a banded vector, as BandEncoder does, and writes them into its two tiles.
#pragma once

#include "backends/vector/encode.hpp"
#include "backends/vector/rotate.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

// The books of the bands in one vector of bytes. A shuffle looks within each 16 bytes, which are
// one band, so every band can have a book of its own.
class BandBooks {
 public:
  THIMBLE_VECTOR_INLINE BandBooks(BandWidths widths, size_t first_channel) {
    const auto places = load_vector<Bytes>(kPlaces.data());
#pragma GCC unroll 4
    for (size_t at = 0; at < kVectorBytes; at += kBandChannels) {
      const unsigned bits = widths.of((first_channel + at) / kBandChannels);
      widest_ = std::max(widest_, bits);
#pragma GCC unroll 8
      for (size_t row = 0; row < kRows; ++row) {
        const Bytes own = repeat16(kTables[bits - 1][row].data());
        rows_[row] = places >= static_cast<int8_t>(at) ? own : rows_[row];
      }
    }
  }

  // The index of the nearest magnitude to each of kVectorBytes values times gain / 2.
  [[nodiscard]] THIMBLE_VECTOR_INLINE Bytes nearest(const float* values, float gain) const {
    Words cells[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const Floats stretched = abs(load_floats(values + i * kWidth)) * splat(gain);
      cells[i] = truncate(smaller(stretched, splat(BandEncoder::kLastCell)));
    }
    const auto twice = as<UnsignedBytes>(in_order(narrow_unsigned(cells)));
    Bytes index{};
    for (unsigned step = (1U << widest_) / 4; step > 0; step /= 2) {
      const Bytes tried = index | static_cast<int8_t>(step);
      index = twice >= as<UnsignedBytes>(look_up(kMidpoints, tried)) ? tried : index;
    }
    return index;
  }

  [[nodiscard]] THIMBLE_VECTOR_INLINE Bytes magnitudes(Bytes index) const {
    return look_up(kMagnitudes, index);
  }

  // Adds the signs of the values to the indexes of their magnitudes.
  [[nodiscard]] THIMBLE_VECTOR_INLINE Bytes codes(const float* values, Bytes index) const {
    Words signs[4];
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      const auto is_negative = less(load_floats(values + i * kWidth), splat(0));
      signs[i] = as<Words>(keep_where(is_negative, as<Floats>(UnsignedWords{} + 0xFFU)));
    }
    return index | (in_order(narrow_unsigned(signs)) & rows_[kSignBits]);
  }

 private:
  // A table of 32 takes two rows.
  enum Row : uint8_t { kMidpoints = 0, kMagnitudes = 2, kSignBits = 4, kRows = 5 };

  static constexpr auto kPlaces = [] {
    std::array<int8_t, kVectorBytes> places{};
    for (size_t i = 0; i < places.size(); ++i) places[i] = static_cast<int8_t>(i);
    return places;
  }();

  // No value reaches the midpoints past a book's last, so a search may take more steps than a
  // narrow band needs.
  static constexpr auto kTables = [] {
    std::array<std::array<std::array<uint8_t, 16>, kRows>, kWidestBand> tables{};
    for (const turboquant::Codebook& book : kBandBooks) {
      auto& rows = tables[book.bits - 1];
      for (size_t i = 0; i < book.midpoints.size(); ++i) {
        rows[kMidpoints + i / 16][i % 16] = i < book.sign_bit() ? book.midpoints[i] : 0xFF;
        rows[kMagnitudes + i / 16][i % 16] = book.magnitudes[i];
      }
      rows[kSignBits].fill(static_cast<uint8_t>(book.sign_bit()));
    }
    return tables;
  }();

  [[nodiscard]] THIMBLE_VECTOR_INLINE Bytes look_up(Row table, Bytes index) const {
    const Bytes low = shuffle(rows_[table], index);
    if (widest_ < kWidestBand) return low;
    return index > 15 ? shuffle(rows_[table + 1], index & 15) : low;
  }

  Bytes rows_[kRows] = {};
  unsigned widest_ = 0;
};

// Adds one band's share of a Fit.
THIMBLE_VECTOR_INLINE void add_band_products(const float* y, const int8_t* magnitudes, float weight,
                                             LaneSums& y_dot_c, LaneSums& c_dot_c) {
  Floats products[kBandVectors];
  Floats squares[kBandVectors];
#pragma GCC unroll 4
  for (size_t i = 0; i < kBandVectors; ++i) {
    const Floats levels = to_floats(load_signed_bytes(magnitudes + i * kWidth));
    products[i] = abs(load_floats(y + i * kWidth)) * levels;
    squares[i] = levels * levels;
  }
  LaneSums band_products{};
  LaneSums band_squares{};
  band_products.add(products);
  band_squares.add(squares);
  y_dot_c.add_weighted(band_products, weight);
  c_dot_c.add_weighted(band_squares, weight);
}

// As BandEncoder::encode.
THIMBLE_VECTOR inline void search_bands(const BandedWrite& write, std::span<const float> y,
                                        const BandEncoder& encoder, BandedRow& row) {
  constexpr size_t kTrials = BandEncoder::kStretches.size();
  const BandWidths widths = write.format.bands.of(write.side);
  const BandEncoder::Search search = encoder.plan_search(write.harm);
  std::array<std::array<uint8_t, kMaxBandedSize>, kTrials> codes;
  LaneSums sums[kLanes] = {};  // each trial's y_dot_c, and then each one's c_dot_c
  for (size_t first = 0; first < y.size(); first += kVectorBytes) {
    const BandBooks books(widths, first);
#pragma GCC unroll 4
    for (size_t trial = 0; trial < kTrials; ++trial) {
      const Bytes index = books.nearest(&y[first], search.gain(trial));
      store_vector(&codes[trial][first], books.codes(&y[first], index));
      std::array<int8_t, kVectorBytes> magnitudes;
      store_vector(magnitudes.data(), books.magnitudes(index));
#pragma GCC unroll 4
      for (size_t at = 0; at < kVectorBytes; at += kBandChannels) {
        add_band_products(&y[first + at], &magnitudes[at],
                          search.weights[(first + at) / kBandChannels], sums[trial],
                          sums[kTrials + trial]);
      }
    }
  }
  Lanes totals;
  total_each(sums, totals.data());
  BandEncoder::Fits fits;
  for (size_t trial = 0; trial < kTrials; ++trial) {
    fits[trial] = {flush_tiny(totals[trial]), totals[kTrials + trial]};
  }
  const size_t best = search.choose(fits, write.scale_kind(), row);
  for (size_t first = 0; first < y.size(); first += kVectorBytes) {
    store_vector(&row.codes[first], load_vector<Bytes>(&codes[best][first]));
  }
}

// As BandEncoder::encode_widest.
THIMBLE_VECTOR inline void round_to_widest(std::span<const float> y, BandedRow& row) {
  const float largest = largest_lane(as<Floats>(largest_magnitudes(y.data(), y.size())));
  const float gain = BandEncoder::choose_widest(largest, row);
  const BandBooks books(BandWidths::all(kMaxBands, kWidestBand), 0);
  for (size_t first = 0; first < y.size(); first += kVectorBytes) {
    store_vector(&row.codes[first], books.codes(&y[first], books.nearest(&y[first], gain)));
  }
}

// As write_bands.
THIMBLE_VECTOR inline void store_bands(const TileFormat& format, Side side, size_t row,
                                       const BandedRow& encoded, std::byte* tile) {
  if (side == Side::kKey) return write_bands(format, Side::kKey, row, encoded, tile);
  tile[band_scale_place(side, row)] = std::byte{encoded.scale};
  std::byte* slab = tile + format.offset(side);
  for (size_t band = 0; band < format.band_count(); ++band) {
    const unsigned bits = format.bands.value.of(band);
    const auto codes = std::span(encoded.codes).subspan(band * kBandChannels, kBandChannels);
    visit_band_width(bits, [&](auto width) { write_values<width.value>(row, codes, slab); });
    slab += slab_bytes(bits);
  }
}

THIMBLE_VECTOR __attribute__((flatten)) inline bool encode_bands(const BandedWrite& write,
                                                                 std::span<const float> y) {
  if (!fills_byte_vectors(y)) return scalar::encode_bands(write, y);
  const BandEncoder encoder(y);
  if (!encoder.is_finite()) return false;
  BandedRow own;
  BandedRow widest;
  // Each of these two starts or ends with divisions, which the work next to it then hides.
  round_to_widest(y, widest);
  search_bands(write, y, encoder, own);
  store_bands(TileFormat::widest_bands(write.format.head_size), write.side, write.row, widest,
              write.recent_tile);
  store_bands(write.format, write.side, write.row, own, write.tile);
  return true;
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
