// The parts of attention that lie around its integer products. backends/micro uses them too.
#pragma once

#include "backends/attend_job.hpp"
#include "backends/scalar/scalar.hpp"

namespace thimble::core::scalar {

using TileScales = std::array<float, kTileTokens>;
// The integer products of a query with a tile's first 16 keys, and with its other 16.
using KeyDots = std::array<SlabSums, kTileTokens / kSlabLanes>;

// A query's shares of a tile, times the values' scales, as bytes.
struct RoundedShares {
  alignas(4) std::array<int8_t, kTileTokens> codes;
  float unit;  // what a code of 1 stands for
};

// Where a quantized side's slabs start.
inline const std::byte* first_slab(const AttendJob& job, size_t tile, Side side) {
  return job.side(tile, side) + (job.is_banded() ? 0 : kTileScaleBytes);
}

TileScales read_scales(const AttendJob& job, size_t tile, Side side);
void write_scores(const AttendJob& job, size_t q, size_t tile, const TileScales& scales,
                  const KeyDots& dots);
// Replaces a query's scores by its shares.
Partial softmax(const AttendJob& job, size_t q);
void round_shares(const AttendJob& job, size_t q, size_t tile, const TileScales& scales,
                  RoundedShares& shares);
void score_f16(const AttendJob& job, size_t tile);
void sum_f16(const AttendJob& job, size_t tile, float* sums);

// Backend::attend, given what does the work of score_f16 and sum_f16 on a quantized side.
template <auto kScoreCodes, auto kSumCodes>
void attend_with(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
                 Partial* partials, float* sums) {
  const AttendJob job{segment, queries, scratch};
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (segment.format.widths.key != kF16Bits) {
      kScoreCodes(job, tile);
    } else {
      score_f16(job, tile);
    }
  }
  for (size_t q = 0; q < queries.size(); ++q) partials[q] = softmax(job, q);
  std::fill_n(sums, queries.size() * job.head_size(), 0.0F);
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (segment.format.widths.value != kF16Bits) {
      kSumCodes(job, tile, sums);
    } else {
      sum_f16(job, tile, sums);
    }
  }
}

}  // namespace thimble::core::scalar
