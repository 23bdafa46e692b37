// Attention on TurboQuant codes. A slab is decoded with byte shuffles, once for all the queries,
// and multiplied as bytes.
#include "backends/avx2/products.hpp"
#include "backends/vector/scores.hpp"

namespace thimble::core::avx2 {
namespace {

// Keys are the unsigned operand, so their levels are raised by this. 8-bit keys stay signed.
template <unsigned kBits, bool kBanded = false>
constexpr int kKeyBias = kBits == 8 ? 0 : kBookOf<kBits, kBanded>.largest();

template <unsigned kBits, bool kBanded, int kBias>
constexpr std::array<int8_t, 16> kNarrowLevels = [] {
  std::array<int8_t, 16> table{};
  for (unsigned code = 0; code < (1U << kBits); ++code) {
    table[code] = static_cast<int8_t>(kBookOf<kBits, kBanded>.level(code) + kBias);
  }
  return table;
}();

// One quad's levels plus kBias.
template <unsigned kBits, bool kBanded, int kBias>
THIMBLE_AVX2_INLINE Ints decode_quad(const std::byte* half, size_t quad) {
  const PlaneField high = high_field(kBits, quad);
  if constexpr (kBits == 8) {
    return load32(half + quad * kLineBytes);
  } else if constexpr (kBits <= 4) {
    Ints code = read_field(half, low_field(kBits, quad));
    if (kBits == 3) code = _mm256_or_si256(code, read_field(half, high, 2));
    return _mm256_shuffle_epi8(load_table(kNarrowLevels<kBits, kBanded, kBias>.data()), code);
  } else {
    const uint8_t* magnitudes = kBookOf<kBits, kBanded>.magnitudes.data();
    const Ints index = read_field(half, low_field(kBits, quad));
    const Ints line = load32(half + high.offset);
    Ints magnitude = _mm256_shuffle_epi8(load_table(magnitudes), index);
    if (kBits == 6) {
      magnitude =
          _mm256_blendv_epi8(magnitude, _mm256_shuffle_epi8(load_table(magnitudes + 16), index),
                             _mm256_slli_epi16(line, static_cast<int>(7 - high.shift)));
    }
    const Ints sign = _mm256_slli_epi16(line, static_cast<int>(12 - kBits - high.shift));
    const Ints level = _mm256_sign_epi8(magnitude, _mm256_or_si256(sign, splat_byte(1)));
    return kBias == 0 ? level : _mm256_add_epi8(level, splat_byte(kBias));
  }
}

template <unsigned kBits, bool kBanded, int kBias>
THIMBLE_AVX2_INLINE void decode(const std::byte* half, Quads& levels) {
#pragma GCC unroll 8
  for (size_t quad = 0; quad < kSlabQuads; ++quad) {
    levels.of[quad] = decode_quad<kBits, kBanded, kBias>(half, quad);
  }
}

// The integer products of eight keys with 32 channels of some queries, in place of their scores.
template <Vnni kVnni, unsigned kBits, bool kAdd, size_t kQueries>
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

template <Vnni kVnni, unsigned kBits, bool kAdd>
THIMBLE_AVX2_INLINE void multiply_keys(const std::byte* half, std::span<const Quads> queries,
                                       float* out) {
  Quads levels;
  if constexpr (kBits == 8) {
    levels = load_magnitudes(half);
  } else {
    decode<kBits, false, kKeyBias<kBits>>(half, levels);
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
template <Vnni kVnni, unsigned kBits, bool kAdd>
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

template <Vnni kVnni, unsigned kBits>
THIMBLE_AVX2 void multiply_all_keys(const AttendJob& job, Lookahead& next) {
  multiply_channels<kVnni, kBits, false>(job, 0, next);
  for (size_t column = 1; column < job.head_size() / kSlabTerms; ++column) {
    multiply_channels<kVnni, kBits, true>(job, column, next);
  }
}

// A query's channels in one band, spread. Both halves of a band's slab take the same ones.
struct BandFactors {
  Ints of[kSlabQuads / 2];

  [[nodiscard]] THIMBLE_AVX2_INLINE Ints quad(size_t index) const {
    return of[index % std::size(of)];
  }
};

// Adds the products of some queries with one band of sixteen keys: eight in each half of a tile.
template <Vnni kVnni, unsigned kBits, bool kAdd, size_t kQueries>
THIMBLE_AVX2_INLINE void add_band_products(const Quads& levels, const BandFactors* queries,
                                           float* out) {
  constexpr size_t kHalf = kSlabQuads / 2;
  constexpr int kLargestProduct =
      2 * kKeyBias<kBits, true> * static_cast<int>(query_limit(kBandedBits));
  constexpr size_t kGroup = std::min(group_for(kLargestProduct), kHalf);
  const auto add = [](float* to, const Dots<kQueries>& dots) THIMBLE_AVX2 {
#pragma GCC unroll 4
    for (size_t q = 0; q < kQueries; ++q, to += kSegmentTokens) {
      store32(to, kAdd ? _mm256_add_epi32(dots.of[q], load32(to)) : dots.of[q]);
    }
  };
  add(out, dot_lanes<kVnni, kQueries, kGroup, 0, kHalf>(levels, queries));
  add(out + kSlabLanes, dot_lanes<kVnni, kQueries, kGroup, kHalf, kSlabQuads>(levels, queries));
}

// Takes one band through the whole segment. Its slab lies `offset` into each tile.
template <Vnni kVnni, unsigned kBits, bool kAdd>
THIMBLE_AVX2 void multiply_key_band(const AttendJob& job, size_t band, size_t offset,
                                    Lookahead& next) {
  std::array<BandFactors, kMaxQueries> queries;
  const size_t count = job.queries.size();
  for (size_t q = 0; q < count; ++q) {
    const Factors codes{job.queries[q].codes + band * kBandChannels};
#pragma GCC unroll 4
    for (size_t quad = 0; quad < kSlabQuads / 2; ++quad) queries[q].of[quad] = codes.quad(quad);
  }
  float* scores = job.scratch.scores[0].data();
  for (size_t tile = 0; tile < job.tiles; ++tile, scores += kTileTokens) {
    next.fetch(kBits - 1);
#pragma GCC unroll 1
    for (size_t half = 0; half < 2; ++half) {
      Quads levels;
      decode<kBits, true, kKeyBias<kBits, true>>(
          job.segment.tiles[tile] + offset + half * kHalfLineBytes, levels);
      float* out = scores + half * kLanes;
      size_t q = 0;
      for (; q + 3 <= count; q += 3, out += size_t{3} * kSegmentTokens) {
        add_band_products<kVnni, kBits, kAdd, 3>(levels, &queries[q], out);
      }
      if (count - q == 2) add_band_products<kVnni, kBits, kAdd, 2>(levels, &queries[q], out);
      if (count - q == 1) add_band_products<kVnni, kBits, kAdd, 1>(levels, &queries[q], out);
    }
  }
}

template <unsigned kBits, bool kBanded>
THIMBLE_AVX2_INLINE void decode_values(const std::byte* slab, Quads* levels, Lookahead& next) {
  next.fetch(std::max(kBits, 2U) - 2);
  decode<kBits, kBanded, 0>(slab, levels[0]);
  decode<kBits, kBanded, 0>(slab + kHalfLineBytes, levels[1]);
}

template <unsigned kBits = 1>
THIMBLE_AVX2_INLINE void decode_value_band(unsigned bits, const std::byte* slab, Quads* levels,
                                           Lookahead& next) {
  if constexpr (kBits < kWidestBand) {
    if (bits != kBits) return decode_value_band<kBits + 1>(bits, slab, levels, next);
  }
  decode_values<kBits, true>(slab, levels, next);
}

// Values are decoded some slabs at a time: four, or two if the head size is no multiple of 64.
template <size_t kValueSlabs>
using ValueLevels = Quads[2 * kValueSlabs];

// Adds a tile's part to the decoded slabs' channels of every query.
template <Vnni kVnni, size_t kValueSlabs, int kLargestLevel>
THIMBLE_AVX2_INLINE void add_values(const AttendJob& job, size_t tile,
                                    ValueLevels<kValueSlabs>& levels, Lookahead& next, float* out) {
  constexpr size_t kGroup = group_for(kLargestLevel * static_cast<int>(kShareLimit));
  const size_t size = job.head_size();
  const size_t count = job.queries.size();
  const AttendScratch& scratch = job.scratch;
  for (size_t q = 0; q < count; ++q, out += size) {
    next.fetch_for(q, kValueSlabs);
    __asm__("" : "+m"(levels));  // or the compiler would copy them all, to hoist them from the loop
    Quads shares;
    spread({&scratch.shares[q][tile * kTileTokens]}, shares);
    const Floats unit = splat(scratch.share_scales[q][tile]);
#pragma GCC unroll 4
    for (size_t slab = 0; slab < kValueSlabs; ++slab) {
      const Dots<2> dots = dot_lanes<kVnni, 2, kGroup>(shares, &levels[2 * slab]);
      float* sum = out + slab * kSlabLanes;
      store_floats(sum, load_floats(sum) + _mm256_cvtepi32_ps(dots.of[0]) * unit);
      store_floats(sum + kLanes, load_floats(sum + kLanes) + _mm256_cvtepi32_ps(dots.of[1]) * unit);
    }
  }
}

template <Vnni kVnni, size_t kValueSlabs, unsigned kBits>
THIMBLE_AVX2 void multiply_values(const AttendJob& job, Lookahead& next, float* sums) {
  constexpr int kLargest = kBits == 8 ? 128 : kBookOf<kBits, false>.largest();
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* slab = job.side(tile, Side::kValue) + kTileScaleBytes;
    for (size_t channel = 0; channel < job.head_size(); channel += kValueSlabs * kSlabLanes) {
      ValueLevels<kValueSlabs> levels;
#pragma GCC unroll 1
      for (size_t i = 0; i < kValueSlabs; ++i, slab += slab_bytes(kBits)) {
        decode_values<kBits, false>(slab, &levels[2 * i], next);
      }
      add_values<kVnni, kValueSlabs, kLargest>(job, tile, levels, next, sums + channel);
    }
  }
}

// Inlined beside six decoders, its sums would not stay in registers.
template <Vnni kVnni, size_t kValueSlabs, unsigned kWidest>
[[gnu::noinline]] THIMBLE_AVX2 void add_value_bands(const AttendJob& job, size_t tile,
                                                    ValueLevels<kValueSlabs>& levels,
                                                    Lookahead& next, float* out) {
  add_values<kVnni, kValueSlabs, band_book(kWidest).largest()>(job, tile, levels, next, out);
}

template <Vnni kVnni, size_t kValueSlabs>
THIMBLE_AVX2 void multiply_value_bands(const AttendJob& job, Lookahead& next, float* sums) {
  const BandWidths widths = job.bands(Side::kValue);
  const size_t offset = job.segment.format.offset(Side::kValue);
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    const std::byte* slab = job.segment.tiles[tile] + offset;
    for (size_t first = 0; first < job.segment.format.band_count(); first += kValueSlabs) {
      ValueLevels<kValueSlabs> levels;
      unsigned widest = 0;
#pragma GCC unroll 1
      for (size_t i = 0; i < kValueSlabs; ++i) {
        const unsigned bits = widths.of(first + i);
        decode_value_band(bits, slab, &levels[2 * i], next);
        slab += slab_bytes(bits);
        widest = std::max(widest, bits);
      }
      float* out = sums + first * kBandChannels;
      if (widest <= 4) {
        add_value_bands<kVnni, kValueSlabs, 4>(job, tile, levels, next, out);
      } else {
        add_value_bands<kVnni, kValueSlabs, kWidestBand>(job, tile, levels, next, out);
      }
    }
  }
}

template <Vnni kVnni, size_t kValueSlabs>
void sum_values(const AttendJob& job, Lookahead& next, float* sums) {
  if (job.is_banded()) return multiply_value_bands<kVnni, kValueSlabs>(job, next, sums);
  visit_width(job.segment.format.widths.value,
              [&](auto bits) { multiply_values<kVnni, kValueSlabs, bits.value>(job, next, sums); });
}

}  // namespace

template <Vnni kVnni>
void Products<kVnni>::score(const AttendJob& job, const Lanes* offsets, Lookahead& next) {
  if (job.is_banded()) {
    for_each_band(job.segment.format, Side::kKey, [&](auto bits, size_t band, size_t offset) {
      if (band == 0) return multiply_key_band<kVnni, bits.value, false>(job, band, offset, next);
      multiply_key_band<kVnni, bits.value, true>(job, band, offset, next);
    });
    return scale_scores(job, offsets, band_excesses(job));
  }
  visit_width(job.segment.format.widths.key, [&](auto bits) {
    multiply_all_keys<kVnni, bits.value>(job, next);
    scale_scores(job, offsets, plain_excesses(job, kKeyBias<bits.value>));
  });
}

template <Vnni kVnni>
void Products<kVnni>::sum(const AttendJob& job, Lookahead& next, float* sums) {
  if (job.head_size() % (4 * kSlabLanes) == 0) return sum_values<kVnni, 4>(job, next, sums);
  sum_values<kVnni, 2>(job, next, sums);
}

template void Products<Vnni::kNone>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<Vnni::kNone>::sum(const AttendJob&, Lookahead&, float*);
template void Products<Vnni::kAvx>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<Vnni::kAvx>::sum(const AttendJob&, Lookahead&, float*);
template void Products<Vnni::kAvx512>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<Vnni::kAvx512>::sum(const AttendJob&, Lookahead&, float*);

}  // namespace thimble::core::avx2
