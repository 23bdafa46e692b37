// Attention on an f16 cache. For keys the lanes of a slab are positions and its terms are channels.
// For values it is the other way round.
#pragma once

#include "backends/attend_job.hpp"
#include "backends/vector/half_slab.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

inline constexpr size_t kF16Vectors = std::min<size_t>(4, kStripVectors);
inline constexpr size_t kF16Lanes = kF16Vectors * kWidth;
// Their sums stay in registers.
inline constexpr size_t kF16Queries = kVectorRegisters == 32 ? 16 / kF16Vectors : 3;

// One slab, and where its product with each query goes.
struct F16Product {
  HalfSlab<kF16Vectors> slab;
  const std::byte* upcoming;
  const float* const* factors;  // for each query
  size_t first_factor;
  float* sums;
  size_t sums_stride;  // from one query to the next
};

// Adds the terms [begin, end) for kQueries queries.
template <size_t kQueries>
THIMBLE_VECTOR void add_terms(const F16Product& product, size_t first, size_t begin, size_t end) {
  const float* factors[kQueries];
  Floats sums[kQueries][kF16Vectors];
  float* const out = product.sums + first * product.sums_stride;
  const size_t stride = product.sums_stride;
#pragma GCC unroll 8
  for (size_t q = 0; q < kQueries; ++q) {
    factors[q] = product.factors[first + q] + product.first_factor;
#pragma GCC unroll 4
    for (size_t i = 0; i < kF16Vectors; ++i)
      sums[q][i] = load_floats(out + q * stride + i * kWidth);
  }
  product.slab.add_products<true>(begin, end, factors, sums, product.upcoming);
#pragma GCC unroll 8
  for (size_t q = 0; q < kQueries; ++q) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kF16Vectors; ++i)
      store_floats(out + q * stride + i * kWidth, sums[q][i]);
  }
}

THIMBLE_VECTOR inline void score_f16(const AttendJob& job) {
  std::array<const float*, kMaxQueries> factors;
  for (size_t q = 0; q < job.queries.size(); ++q) {
    factors[q] = job.queries[q].values;
    std::fill_n(job.scratch.scores[q].data(), job.tiles * kTileTokens, 0.0F);
  }
  const size_t size = job.head_size();
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* upcoming = job.side_after(tile, Side::kKey);
    for (size_t channel = 0; channel < size; channel += kSlabTerms) {
      for (size_t row = 0; row < kTileTokens; row += kF16Lanes) {
        const std::byte* keys =
            job.side(tile, Side::kKey) + f16_place(Side::kKey, size, row, channel);
        const F16Product product{{keys, sizeof(uint16_t) * kTileTokens},
                                 upcoming,
                                 factors.data(),
                                 channel,
                                 &job.scratch.scores[0][tile * kTileTokens + row],
                                 kSegmentTokens};
        for_each_bundle<kF16Queries>(job.queries.size(), [&](size_t first, auto count) {
          add_terms<count.value>(product, first, 0, kSlabTerms);
        });
        upcoming += kSlabTerms * product.slab.kTermBytes;
      }
    }
  }
}

// Reads the shares in scratch.scores.
THIMBLE_VECTOR inline void sum_f16(const AttendJob& job, float* sums) {
  std::array<const float*, kMaxQueries> factors;
  for (size_t q = 0; q < job.queries.size(); ++q) factors[q] = job.scratch.scores[q].data();
  const size_t size = job.head_size();
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* upcoming = job.side_after(tile, Side::kValue);
    for (size_t channel = 0; channel < size; channel += kF16Lanes) {
      const std::byte* values =
          job.side(tile, Side::kValue) + f16_place(Side::kValue, size, 0, channel);
      const F16Product product{{values, sizeof(uint16_t) * size},
                               upcoming,
                               factors.data(),
                               tile * kTileTokens,
                               sums + channel,
                               size};
      // Queries go together only as far as they all see, since an unseen row may hold a NaN.
      for_each_bundle<kF16Queries>(job.queries.size(), [&](size_t first, auto count) {
        const size_t common = job.rows(first, tile);
        add_terms<count.value>(product, first, 0, common);
        for (size_t q = first + 1; q < first + count.value && common < kTileTokens; ++q) {
          if (job.rows(q, tile) > common) add_terms<1>(product, q, common, job.rows(q, tile));
        }
      });
      upcoming += kSlabTerms * product.slab.kTermBytes;
    }
  }
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
