// Attention on TurboQuant codes. A slab is decoded with byte shuffles, once for all the queries,
// and multiplied as bytes.
#include "backends/avx2/products.hpp"
#include "backends/vector/scores.hpp"

namespace thimble::core::avx2 {
namespace {

template <unsigned kBits>
constexpr const turboquant::Codebook& kBook = *turboquant::codebook(kBits);

// Keys are the unsigned operand, so their levels are raised by this. 8-bit keys stay signed.
template <unsigned kBits>
constexpr int kKeyBias = kBits == 8 ? 0 : kBook<kBits>.largest();

template <unsigned kBits, int kBias>
constexpr std::array<int8_t, 16> kNarrowLevels = [] {
  std::array<int8_t, 16> table{};
  for (unsigned code = 0; code < (1U << kBits); ++code) {
    table[code] = static_cast<int8_t>(kBook<kBits>.level(code) + kBias);
  }
  return table;
}();

// One quad's levels plus kBias.
template <unsigned kBits, int kBias>
THIMBLE_AVX2_INLINE Ints decode_quad(const std::byte* half, size_t quad) {
  const PlaneField high = high_field(kBits, quad);
  if constexpr (kBits == 8) {
    return load32(half + quad * kLineBytes);
  } else if constexpr (kBits <= 4) {
    Ints code = read_field(half, low_field(kBits, quad));
    if (kBits == 3) code = _mm256_or_si256(code, read_field(half, high, 2));
    return _mm256_shuffle_epi8(load_table(kNarrowLevels<kBits, kBias>.data()), code);
  } else {
    const Ints index = read_field(half, low_field(kBits, quad));
    const Ints line = load32(half + high.offset);
    Ints magnitude = _mm256_shuffle_epi8(load_table(kBook<kBits>.magnitudes.data()), index);
    if (kBits == 6) {
      magnitude = _mm256_blendv_epi8(
          magnitude, _mm256_shuffle_epi8(load_table(&kBook<kBits>.magnitudes[16]), index),
          _mm256_slli_epi16(line, static_cast<int>(7 - high.shift)));
    }
    const Ints sign = _mm256_slli_epi16(line, static_cast<int>(12 - kBits - high.shift));
    const Ints level = _mm256_sign_epi8(magnitude, _mm256_or_si256(sign, splat_byte(1)));
    return kBias == 0 ? level : _mm256_add_epi8(level, splat_byte(kBias));
  }
}

template <unsigned kBits, int kBias>
THIMBLE_AVX2_INLINE void decode(const std::byte* half, Quads& levels) {
#pragma GCC unroll 8
  for (size_t quad = 0; quad < kSlabQuads; ++quad) {
    levels.of[quad] = decode_quad<kBits, kBias>(half, quad);
  }
}

// The integer products of eight keys with 32 channels of some queries, in place of their scores.
template <bool kVnni, unsigned kBits, bool kAdd, size_t kQueries>
THIMBLE_AVX2_INLINE void multiply_queries(const Quads& levels, const std::byte* half,
                                          const Quads* queries, float* out) {
  Dots<kQueries> dots;
  if constexpr (kBits == 8) {
    dots = dot_signed_lanes<kQueries>(levels, half, queries);
  } else {
    constexpr size_t kGroup = group_for(2 * kKeyBias<kBits> * static_cast<int>(query_limit(kBits)));
    static_assert(kGroup > 0, "query_limit would let a product saturate");
    dots = dot_lanes<kVnni, kQueries, kGroup>(levels, queries);
  }
#pragma GCC unroll 4
  for (size_t q = 0; q < kQueries; ++q, out += kSegmentTokens) {
    store32(out, kAdd ? _mm256_add_epi32(dots.of[q], load32(out)) : dots.of[q]);
  }
}

template <bool kVnni, unsigned kBits, bool kAdd>
THIMBLE_AVX2_INLINE void multiply_keys(const std::byte* half, std::span<const Quads> queries,
                                       float* out) {
  Quads levels;
  if constexpr (kBits == 8) {
    levels = load_magnitudes(half);
  } else {
    decode<kBits, kKeyBias<kBits>>(half, levels);
  }
  const Quads* next = queries.data();
  size_t left = queries.size();
  for (; left >= 3; left -= 3, next += 3, out += size_t{3} * kSegmentTokens) {
    multiply_queries<kVnni, kBits, kAdd, 3>(levels, half, next, out);
  }
  if (left == 2) multiply_queries<kVnni, kBits, kAdd, 2>(levels, half, next, out);
  if (left == 1) multiply_queries<kVnni, kBits, kAdd, 1>(levels, half, next, out);
}

// Takes the channels of one slab through the whole segment, so that the queries are spread once.
template <bool kVnni, unsigned kBits, bool kAdd>
THIMBLE_AVX2 void multiply_channels(const AttendJob& job, size_t column, Lookahead& next) {
  std::array<Quads, kMaxQueries> codes;
  const std::span queries(codes.data(), job.queries.size());
  for (size_t q = 0; q < queries.size(); ++q) {
    spread({job.queries[q].codes + column * kSlabTerms}, queries[q]);
  }
  const size_t stride = job.head_size() / kSlabTerms * slab_bytes(kBits);
  float* out = job.scratch.scores[0].data();
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* slab =
        job.side(tile, Side::kKey) + kTileScaleBytes + column * slab_bytes(kBits);
#pragma GCC unroll 1
    for (size_t row = 0; row < kTileTokens; row += kSlabLanes, slab += stride, out += kSlabLanes) {
      next.fetch(kBits / 2);
      multiply_keys<kVnni, kBits, kAdd>(slab, queries, out);
      next.fetch((kBits - 1) / 2);
      multiply_keys<kVnni, kBits, kAdd>(slab + kHalfLineBytes, queries, out + kLanes);
    }
  }
}

template <bool kVnni, unsigned kBits>
THIMBLE_AVX2 void multiply_all_keys(const AttendJob& job, Lookahead& next) {
  multiply_channels<kVnni, kBits, false>(job, 0, next);
  for (size_t column = 1; column < job.head_size() / kSlabTerms; ++column) {
    multiply_channels<kVnni, kBits, true>(job, column, next);
  }
}

// Adds a tile's part to kSlabs slabs' channels of every query.
template <bool kVnni, unsigned kBits, size_t kSlabs>
THIMBLE_AVX2_INLINE void multiply_values(const AttendJob& job, size_t tile, const std::byte* slabs,
                                         Lookahead& next, float* out) {
  constexpr int kLargest = kBits == 8 ? 128 : kBook<kBits>.largest();
  constexpr size_t kGroup = group_for(kLargest * static_cast<int>(kShareLimit));
  const size_t size = job.head_size();
  const size_t count = job.queries.size();
  const AttendScratch& scratch = job.scratch;
  Quads levels[2 * kSlabs];
#pragma GCC unroll 1
  for (size_t i = 0; i < 2 * kSlabs; i += 2, slabs += slab_bytes(kBits)) {
    next.fetch(kBits - 2);
    decode<kBits, 0>(slabs, levels[i]);
    decode<kBits, 0>(slabs + kHalfLineBytes, levels[i + 1]);
  }
  for (size_t q = 0; q < count; ++q, out += size) {
    next.fetch_for(q, kSlabs);
    __asm__("" : "+m"(levels));  // or the compiler would copy them all, to hoist them from the loop
    Quads shares;
    spread({&scratch.shares[q][tile * kTileTokens]}, shares);
    const Floats unit = splat(scratch.share_scales[q][tile]);
#pragma GCC unroll 4
    for (size_t slab = 0; slab < kSlabs; ++slab) {
      const Dots<2> dots = dot_lanes<kVnni, 2, kGroup>(shares, &levels[2 * slab]);
      float* sum = out + slab * kSlabLanes;
      store_floats(sum, load_floats(sum) + _mm256_cvtepi32_ps(dots.of[0]) * unit);
      store_floats(sum + kLanes, load_floats(sum + kLanes) + _mm256_cvtepi32_ps(dots.of[1]) * unit);
    }
  }
}

template <bool kVnni, unsigned kBits>
THIMBLE_AVX2 void multiply_all_values(const AttendJob& job, Lookahead& next, float* sums) {
  const size_t count = job.head_size() / kSlabLanes;  // which is even
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* slabs = job.side(tile, Side::kValue) + kTileScaleBytes;
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
      multiply_values<kVnni, kBits, 4>(job, tile, slabs + i * slab_bytes(kBits), next,
                                       sums + i * kSlabLanes);
    }
    if (i < count) {
      multiply_values<kVnni, kBits, 2>(job, tile, slabs + i * slab_bytes(kBits), next,
                                       sums + i * kSlabLanes);
    }
  }
}

}  // namespace

template <bool kVnni>
void Products<kVnni>::score(const AttendJob& job, const Lanes* offsets, Lookahead& next) {
  visit_width(job.segment.format.widths.key, [&](auto bits) {
    multiply_all_keys<kVnni, bits.value>(job, next);
    scale_scores(job, offsets, kKeyBias<bits.value>);
  });
}

template <bool kVnni>
void Products<kVnni>::sum(const AttendJob& job, Lookahead& next, float* sums) {
  visit_width(job.segment.format.widths.value,
              [&](auto bits) { multiply_all_values<kVnni, bits.value>(job, next, sums); });
}

template void Products<false>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<false>::sum(const AttendJob&, Lookahead&, float*);
template void Products<true>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<true>::sum(const AttendJob&, Lookahead&, float*);

}  // namespace thimble::core::avx2
