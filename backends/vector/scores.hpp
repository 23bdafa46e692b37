// The float work around the integer products of quantized keys and queries.
#pragma once

#include "backends/attend_job.hpp"
#include "backends/vector/numeric.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

// What the keys' centre adds to scores: offsets[query][tile]. The tiles' dot products are made side
// by side.
THIMBLE_VECTOR inline void centre_offsets(const AttendJob& job, Lanes* offsets) {
  static_assert(kSegmentTiles == kLanes);
  const size_t size = job.head_size();
  std::array<const float*, kSegmentTiles> phases;
  for (size_t tile = 0; tile < kSegmentTiles; ++tile) {
    phases[tile] = job.segment.phases + std::min(tile, job.tiles - 1) * size;
  }
  for (const Query& query : job.queries) {
    LaneSums sums[kSegmentTiles] = {};
    for (size_t i = 0; i < size; i += kLanes) {
#pragma GCC unroll 8
      for (size_t tile = 0; tile < kSegmentTiles; ++tile) {
        sums[tile].add_products(query.centre + i, phases[tile] + i);
      }
    }
    total_each(sums, (offsets++)->data());
  }
}

// As read_scale, for all the rows of a tile.
template <Side kSide>
THIMBLE_VECTOR_INLINE void load_scales(const AttendJob& job, size_t tile,
                                       Floats (&scales)[kStripVectors]) {
  if (!job.is_banded()) {
    const std::byte* halves = job.side(tile, kSide);
#pragma GCC unroll 8
    for (size_t i = 0; i < kStripVectors; ++i) {
      scales[i] = load_bf16(halves + i * kWidth * sizeof(uint16_t));
    }
    return;
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kStripVectors; ++i) {
    const size_t place = band_scale_place(kSide, i * kWidth);
    const auto words = load_vector<UnsignedWords>(job.segment.tiles[tile] + place / 4 * 4);
    const Floats bytes =
        to_floats(as<Words>(words >> static_cast<unsigned>(place % 4 * 8) & 0xFFU));
    scales[i] = bytes / (splat(kScaleSteps) - bytes);
  }
}

// For a set that raises each band's key levels by the largest, to make them unsigned: what that
// adds to every product with a query.
THIMBLE_VECTOR_INLINE int band_excess(const AttendJob& job, const Query& query) {
  const BandWidths widths = job.bands(Side::kKey);
  int excess = 0;
  for (size_t band = 0; band < job.segment.format.band_count(); ++band) {
    int16_t sum = 0;
#pragma GCC unroll 1  // as a loop, it is vectorised
    for (size_t i = 0; i < kBandChannels; ++i) {
      sum = static_cast<int16_t>(sum + query.codes[band * kBandChannels + i]);
    }
    excess += sum * band_book(widths.of(band)).largest();
  }
  return excess;
}

// For each query, what raising the keys' levels has added to its products.
using Excesses = std::array<int, kMaxQueries>;

THIMBLE_VECTOR inline Excesses band_excesses(const AttendJob& job) {
  Excesses excesses{};
  for (size_t q = 0; q < job.queries.size(); ++q) excesses[q] = band_excess(job, job.queries[q]);
  return excesses;
}

THIMBLE_VECTOR inline Excesses plain_excesses(const AttendJob& job, int bias) {
  Excesses excesses{};
  for (size_t q = 0; q < job.queries.size(); ++q) {
    excesses[q] = static_cast<int>(bias * job.queries[q].code_sum);
  }
  return excesses;
}

// The scales of a tile's keys.
class KeyScales {
 public:
  THIMBLE_VECTOR_INLINE KeyScales(const AttendJob& job, size_t tile)
      : opening_rows_(AttendJob::rows_before(job.segment.opening_rows(), tile)) {
    load_scales<Side::kKey>(job, tile, scales_);
  }

  // Turns a query's integer products with the tile's keys into its scores.
  template <typename Dots>
  THIMBLE_VECTOR_INLINE void write_scores(const Query& query, float offset,
                                          const Dots (&dots)[kStripVectors], float* scores) const {
    const Floats query_scale = splat(query.scale);
    Floats products[kStripVectors];
#pragma GCC unroll 8
    for (size_t i = 0; i < kStripVectors; ++i) {
      products[i] = to_floats(as<Words>(dots[i])) * (scales_[i] * query_scale);
      store_floats(scores + i * kWidth, products[i] + splat(offset));
    }
    if (opening_rows_ == 0) return;
    alignas(64) std::array<float, kTileTokens> first_scores;
#pragma GCC unroll 8
    for (size_t i = 0; i < kStripVectors; ++i) {
      store_floats(&first_scores[i * kWidth], products[i] + splat(query.first_offset));
    }
    std::copy_n(first_scores.begin(), opening_rows_, scores);
  }

 private:
  Floats scales_[kStripVectors];
  size_t opening_rows_;
};

// For a set that leaves its integer products in place of the scores.
THIMBLE_VECTOR inline void scale_scores(const AttendJob& job, const Lanes* offsets,
                                        const Excesses& excesses) {
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const KeyScales scales(job, tile);
    for (size_t q = 0; q < job.queries.size(); ++q) {
      const Query& query = job.queries[q];
      const int excess = excesses[q];
      float* scores = &job.scratch.scores[q][tile * kTileTokens];
      Words dots[kStripVectors];
#pragma GCC unroll 8
      for (size_t i = 0; i < kStripVectors; ++i) {
        dots[i] = load_vector<Words>(scores + i * kWidth) - excess;
      }
      scales.write_scores(query, offsets[q][tile], dots, scores);
    }
  }
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
