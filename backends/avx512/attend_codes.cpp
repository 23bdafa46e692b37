// Attention on TurboQuant codes. Two slabs are decoded by look-ups and multiplied at a time, so
// that each broadcast of a query or a share serves both.
#include "backends/avx512/products.hpp"
#include "backends/vector/scores.hpp"

namespace thimble::core::avx512 {
namespace {

template <unsigned kBits>
constexpr int kLargestLevel = turboquant::codebook(kBits)->largest();
template <>
constexpr int kLargestLevel<8> = 128;

// Keys are the unsigned operand, so their levels are raised by the largest.
template <unsigned kBits, Side kSide>
constexpr LevelTables<kBits> kLevels([](unsigned code) {
  // NOLINTNEXTLINE(modernize-avoid-c-style-cast): it takes the substitution of kSide for one
  const int bias = kSide == Side::kKey ? kLargestLevel<kBits> : 0;
  return turboquant::codebook(kBits)->level(code) + bias;
});

template <bool kVbmi, unsigned kBits, Side kSide>
THIMBLE_AVX512_INLINE Ints decode(const std::byte* slab, size_t quad) {
  if constexpr (kBits < 8) {
    return kLevels<kBits, kSide>.template decode<kVbmi>(slab, quad);
  } else {
    const Ints codes = read_codes<kBits>(slab, quad);
    return kSide == Side::kKey ? codes ^ splat_byte(0x80) : codes;
  }
}

// Adds the products of two slabs with 32 bytes of each query.
template <bool kVbmi, unsigned kBits, Side kSide, size_t kQueries, typename Byte>
THIMBLE_AVX512_INLINE void add_slabs(const std::byte* first, const std::byte* second,
                                     const Byte* const (&factors)[kQueries], size_t offset,
                                     Ints (&dots)[kQueries][2]) {
  constexpr float kLimit = kSide == Side::kKey ? 2 * query_limit(kBits) : kShareLimit;
  constexpr size_t kGroup =
      kVbmi ? 1
            : std::min<size_t>(avx2::group_for(kLargestLevel<kBits> * static_cast<int>(kLimit)), 4);
  static_assert(kGroup > 0, "a product would saturate");
#pragma GCC unroll 8
  for (size_t quad = 0; quad < kSlabQuads; quad += kGroup) {
    Ints levels[2][kGroup];
#pragma GCC unroll 4
    for (size_t i = 0; i < kGroup; ++i) {
      levels[0][i] = decode<kVbmi, kBits, kSide>(first, quad + i);
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it takes one row for the whole array
      levels[1][i] = decode<kVbmi, kBits, kSide>(second, quad + i);
    }
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      Ints fours[kGroup];
#pragma GCC unroll 4
      for (size_t i = 0; i < kGroup; ++i)
        fours[i] = splat_quad(factors[q] + offset + 4 * (quad + i));
#pragma GCC unroll 2
      for (size_t i = 0; i < 2; ++i) {
        add_products<kVbmi>(dots[q][i], kSide == Side::kKey ? levels[i] : fours,
                            kSide == Side::kKey ? fours : levels[i]);
      }
    }
  }
}

template <bool kVbmi, unsigned kBits, size_t kQueries>
THIMBLE_AVX512 void score_bundle(const AttendJob& job, size_t first, const Lanes* offsets) {
  constexpr size_t kSlab = slab_bytes(kBits);
  const size_t depth = job.head_size() / kSlabTerms;
  const size_t ahead = job.prefetch_distance();
  const Query* queries = &job.queries[first];
  auto* scores = &job.scratch.scores[first];
  const int8_t* codes[kQueries];
  std::array<int32_t, kQueries> starts;
  for (size_t q = 0; q < kQueries; ++q) {
    codes[q] = queries[q].codes;
    starts[q] = -kLargestLevel<kBits> * queries[q].code_sum;
  }
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* keys = job.side(tile, Side::kKey);
    Ints dots[kQueries][2];
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) dots[q][0] = dots[q][1] = _mm512_set1_epi32(starts[q]);
    const std::byte* slabs = keys + kTileScaleBytes;
    if (first == 0) prefetch(keys, ahead, kTileScaleBytes);
#pragma GCC unroll 1
    for (size_t slab = 0; slab < depth; ++slab) {
      if (first == 0) prefetch(slabs + 2 * slab * kSlab, ahead, 2 * kSlab);
      add_slabs<kVbmi, kBits, Side::kKey>(slabs + slab * kSlab, slabs + (depth + slab) * kSlab,
                                          codes, slab * kSlabTerms, dots);
    }
    const KeyScales scales(job, tile);
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      scales.write_scores(queries[q], offsets[first + q][tile], dots[q],
                          &scores[q][tile * kTileTokens]);
    }
  }
}

THIMBLE_AVX512_INLINE void add_scaled(const Ints (&dots)[2], float unit, float* sums) {
  store_floats(sums, load_floats(sums) + to_floats(dots[0]) * splat(unit));
  store_floats(sums + kWidth, load_floats(sums + kWidth) + to_floats(dots[1]) * splat(unit));
}

template <bool kVbmi, unsigned kBits, size_t kQueries>
THIMBLE_AVX512 void sum_bundle(const AttendJob& job, size_t first, float* sums) {
  constexpr size_t kSlab = slab_bytes(kBits);
  const size_t size = job.head_size();
  const size_t ahead = job.prefetch_distance();
  const auto* units = &job.scratch.share_scales[first];
  const uint8_t* shares[kQueries];
#pragma GCC unroll 8
  for (size_t q = 0; q < kQueries; ++q) shares[q] = job.scratch.shares[first + q].data();
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* slab = job.side(tile, Side::kValue);
    if (first == 0) prefetch(slab, ahead, kTileScaleBytes);
    slab += kTileScaleBytes;
#pragma GCC unroll 1
    for (size_t channel = 0; channel < size; channel += 2 * kWidth, slab += 2 * kSlab) {
      if (first == 0) prefetch(slab, ahead, 2 * kSlab);
      Ints dots[kQueries][2] = {};
      add_slabs<kVbmi, kBits, Side::kValue>(slab, slab + kSlab, shares, tile * kTileTokens, dots);
#pragma GCC unroll 8
      for (size_t q = 0; q < kQueries; ++q) {
        add_scaled(dots[q], units[q][tile], sums + (first + q) * size + channel);
      }
    }
  }
}

// With VNNI no product saturates, so the keys of all bands can be raised alike. What that adds to a
// score then follows from the sum of the query's codes.
constexpr int kEvenRaise = 128;

constexpr int band_raise(bool vnni, Side side, unsigned bits) {
  if (side == Side::kValue) return 0;
  return vnni ? kEvenRaise : band_book(bits).largest();
}

template <unsigned kBits, int kRaise>
constexpr LevelTables<kBits> kBandLevels([](unsigned code) {
  return band_book(kBits).level(code) + kRaise;
});

template <bool kVbmi, Side kSide, unsigned kBits = 1>
THIMBLE_AVX512_INLINE void decode_band(unsigned bits, const std::byte* slab, size_t ahead,
                                       Ints (&levels)[kSlabQuads]) {
  if constexpr (kBits < kWidestBand) {
    if (bits != kBits) return decode_band<kVbmi, kSide, kBits + 1>(bits, slab, ahead, levels);
  }
  constexpr int kRaise = band_raise(kVbmi, kSide, kBits);
  prefetch(slab, ahead, slab_bytes(kBits));
#pragma GCC unroll 8
  for (size_t quad = 0; quad < kSlabQuads; ++quad) {
    levels[quad] = kBandLevels<kBits, kRaise>.template decode<kVbmi>(slab, quad);
  }
}

// The first half of a band's quads are of the tile's first 16 keys, and the rest of the others.
template <bool kVbmi, size_t kQueries>
THIMBLE_AVX512 void score_bands(const AttendJob& job, size_t first, const Lanes* offsets) {
  constexpr size_t kHalf = kSlabQuads / 2;
  const BandWidths widths = job.bands(Side::kKey);
  const size_t bands = job.segment.format.band_count();
  const size_t ahead = job.prefetch_distance();
  const Query* queries = &job.queries[first];
  std::array<int32_t, kQueries> starts;
  for (size_t q = 0; q < kQueries; ++q) {
    starts[q] = kVbmi ? -kEvenRaise * queries[q].code_sum : -band_excess(job, queries[q]);
  }
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    // Before the products, so that they hide its divisions.
    const KeyScales scales(job, tile);
    Ints dots[kQueries][2];
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) dots[q][0] = dots[q][1] = _mm512_set1_epi32(starts[q]);
    prefetch(job.segment.tiles[tile], ahead, kLineBytes);
    const std::byte* slab = job.side(tile, Side::kKey);
#pragma GCC unroll 1
    for (size_t band = 0; band < bands; ++band) {
      Ints levels[kSlabQuads];
      decode_band<kVbmi, Side::kKey>(widths.of(band), slab, ahead, levels);
      slab += slab_bytes(widths.of(band));
#pragma GCC unroll 4
      for (size_t quad = 0; quad < kHalf; ++quad) {
#pragma GCC unroll 8
        for (size_t q = 0; q < kQueries; ++q) {
          const Ints four = splat_quad(queries[q].codes + band * kBandChannels + 4 * quad);
          add_products<kVbmi>(dots[q][0], {levels[quad]}, {four});
          add_products<kVbmi>(dots[q][1], {levels[kHalf + quad]}, {four});
        }
      }
    }
#pragma GCC unroll 8
    for (size_t q = 0; q < kQueries; ++q) {
      scales.write_scores(queries[q], offsets[first + q][tile], dots[q],
                          &job.scratch.scores[first + q][tile * kTileTokens]);
    }
  }
}

// Two bands at a time. With one, the broadcasts of the shares would be the limit.
template <bool kVbmi, size_t kQueries>
THIMBLE_AVX512 void sum_bands(const AttendJob& job, size_t first, float* sums) {
  const BandWidths widths = job.bands(Side::kValue);
  const size_t size = job.head_size();
  const size_t ahead = job.prefetch_distance();
  const auto* shares = &job.scratch.shares[first];
  const auto* units = &job.scratch.share_scales[first];
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* slab = job.side(tile, Side::kValue);
#pragma GCC unroll 1
    for (size_t band = 0; band < size / kBandChannels; band += 2) {
      Ints levels[2][kSlabQuads];
#pragma GCC unroll 2
      for (size_t i = 0; i < 2; ++i) {
        decode_band<kVbmi, Side::kValue>(widths.of(band + i), slab, ahead, levels[i]);
        slab += slab_bytes(widths.of(band + i));
      }
      Ints dots[kQueries][2] = {};
#pragma GCC unroll 8
      for (size_t quad = 0; quad < kSlabQuads; ++quad) {
#pragma GCC unroll 8
        for (size_t q = 0; q < kQueries; ++q) {
          const Ints four = splat_quad(&shares[q][tile * kTileTokens + 4 * quad]);
          add_products<kVbmi>(dots[q][0], {four}, {levels[0][quad]});
          add_products<kVbmi>(dots[q][1], {four}, {levels[1][quad]});
        }
      }
#pragma GCC unroll 8
      for (size_t q = 0; q < kQueries; ++q) {
        add_scaled(dots[q], units[q][tile], sums + (first + q) * size + band * kBandChannels);
      }
    }
  }
}

constexpr size_t kLargestBundle = 8;
// The levels of two bands take half of the registers.
constexpr size_t kLargestBandBundle = 6;

}  // namespace

template <bool kVbmi>
void Products<kVbmi>::score(const AttendJob& job, const Lanes* offsets, Lookahead& /*next*/) {
  if (job.is_banded()) {
    return for_each_bundle<kLargestBundle>(job.queries.size(), [&](size_t first, auto size) {
      score_bands<kVbmi, size.value>(job, first, offsets);
    });
  }
  visit_width(job.segment.format.widths.key, [&](auto bits) {
    constexpr unsigned kBits = decltype(bits)::value;
    // Without VNNI, 8-bit keys must stay signed, and only AVX2 can move their signs to a query.
    if constexpr (!kVbmi && kBits == 8) {
      avx2::Lookahead next(job);
      avx2::Products<avx2::Vnni::kNone>::score(job, offsets, next);
    } else {
      for_each_bundle<kLargestBundle>(job.queries.size(), [&](size_t first, auto size) {
        score_bundle<kVbmi, kBits, size.value>(job, first, offsets);
      });
    }
  });
}

template <bool kVbmi>
void Products<kVbmi>::sum(const AttendJob& job, Lookahead& /*next*/, float* sums) {
  if (job.is_banded()) {
    return for_each_bundle<kLargestBandBundle>(job.queries.size(), [&](size_t first, auto size) {
      sum_bands<kVbmi, size.value>(job, first, sums);
    });
  }
  visit_width(job.segment.format.widths.value, [&](auto bits) {
    for_each_bundle<kLargestBundle>(job.queries.size(), [&](size_t first, auto size) {
      sum_bundle<kVbmi, decltype(bits)::value, size.value>(job, first, sums);
    });
  });
}

template void Products<false>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<false>::sum(const AttendJob&, Lookahead&, float*);
template void Products<true>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<true>::sum(const AttendJob&, Lookahead&, float*);

}  // namespace thimble::core::avx512
