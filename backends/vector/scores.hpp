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

// The scales of a tile's keys.
class KeyScales {
 public:
  THIMBLE_VECTOR_INLINE KeyScales(const AttendJob& job, size_t tile)
      : has_first_(tile == 0 && job.segment.first_position == 0) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kStripVectors; ++i) {
      scales_[i] = load_bf16(job.side(tile, Side::kKey) + i * kWidth * sizeof(uint16_t));
    }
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
    if (has_first_)
      scores[0] = std::bit_cast<float>(as<Words>(products[0])[0]) + query.first_offset;
  }

 private:
  Floats scales_[kStripVectors];
  bool has_first_;
};

// For a set that leaves its integer products in place of the scores, with the keys' levels raised
// by `bias`.
THIMBLE_VECTOR inline void scale_scores(const AttendJob& job, const Lanes* offsets, int bias) {
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const KeyScales scales(job, tile);
    for (size_t q = 0; q < job.queries.size(); ++q) {
      const Query& query = job.queries[q];
      const auto excess = static_cast<int>(bias * query.code_sum);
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
