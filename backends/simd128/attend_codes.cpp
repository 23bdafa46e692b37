// Attention on TurboQuant codes. Part of a slab is decoded into registers by table look-ups, once
// for all the queries, and multiplied as bytes.
#include "backends/simd128/products.hpp"
#include "backends/vector/scores.hpp"

namespace thimble::core::simd128 {
namespace {

// Gives each quad's levels plus kBias.
template <unsigned kBits, Side kSide, bool kBanded = false>
struct CodeDecoder {
  static constexpr const turboquant::Codebook& kBook = kBookOf<kBits, kBanded>;
  static constexpr int kLargest = kBook.largest();
  static constexpr int kLowest = kBits == 8 ? -128 : -kLargest;
  static constexpr bool kKeys = kSide == Side::kKey;
  static constexpr int kBias = kKeys && kBits < 8 && kPrefersUnsignedLevels ? kLargest : 0;
  static constexpr float kQueryLimit = query_limit(kBanded ? kBandedBits : kBits);
  static constexpr int kLimit = static_cast<int>(kKeys ? kQueryLimit : kShareLimit);
  static constexpr Bounds kBounds =
      Bounds{kLowest, kLargest, kKeys ? -kLimit : 0, kLimit}.raised_by(kBias);
  static constexpr std::array<uint8_t, 16> kNarrowLevels = [] {
    std::array<uint8_t, 16> levels{};
    for (unsigned code = 0; code < levels.size(); ++code) {
      levels[code] = static_cast<uint8_t>(kBook.level(code) + kBias);
    }
    return levels;
  }();

  THIMBLE_SIMD_INLINE static Bytes decode(const std::byte* quarter, size_t quad) {
    if constexpr (kBits == 8) return load_vector<Bytes>(quarter + quad * kLineBytes);
    const PlaneField high = high_field(kBits, quad);
    Bytes index = read_field(quarter, low_field(kBits, quad));
    if constexpr (kBits == 3) index |= read_field(quarter, high, 2);
    if constexpr (kBits <= 4) return look_up(load_vector<Bytes>(kNarrowLevels.data()), index);

    const auto first = load_vector<Bytes>(kBook.magnitudes.data());
    const Bytes magnitudes =
        kBits == 5 ? look_up(first, index)
                   : look_up(first, load_vector<Bytes>(&kBook.magnitudes[16]),
                             index | read_field(quarter, {high.offset, high.shift, 1}, 4));
    const Bytes levels = negate_where(magnitudes, load_vector<Bytes>(quarter + high.offset),
                                      high.shift + (kBits == 6 ? 1 : 0));
    return as<Bytes>(as<UnsignedBytes>(levels) + static_cast<uint8_t>(kBias));
  }
};

// Adds the integer products of a tile's keys to what is in place of its scores.
template <bool kDot, unsigned kBits>
THIMBLE_SIMD void multiply_keys(const AttendJob& job, size_t tile) {
  using Decoder = CodeDecoder<kBits, Side::kKey>;
  using Levels = HeldLevels<Decoder>;
  const std::span<const Query> queries = job.queries;
  float* const all_scores = &job.scratch.scores[0][tile * kTileTokens];
  const size_t size = job.head_size();
  const size_t ahead = job.segment.format.bytes();
  const std::byte* slab = job.side(tile, Side::kKey) + kTileScaleBytes;
  for (size_t row = 0; row < kTileTokens; row += kSlabLanes) {
    for (size_t channel = 0; channel < size; channel += kSlabTerms, slab += slab_bytes(kBits)) {
      prefetch(slab, ahead, slab_bytes(kBits));
#pragma GCC unroll 1
      for (size_t first = 0; first < kQuarters; first += Levels::kCount) {
        const Levels levels(slab + first * sizeof(Bytes));
        for (size_t q = 0; q < queries.size(); ++q) {
          float* scores = all_scores + q * kSegmentTokens + row + first * kWidth;
          Words dots[Levels::kCount];
#pragma GCC unroll 2
          for (size_t i = 0; i < Levels::kCount; ++i)
            dots[i] = load_vector<Words>(scores + i * kWidth);
          dot_lanes<kDot, Decoder::kBounds>(dots, levels, queries[q].codes + channel);
#pragma GCC unroll 2
          for (size_t i = 0; i < Levels::kCount; ++i) store_vector(scores + i * kWidth, dots[i]);
        }
      }
    }
  }
}

// The second half of a slab's quads, as if it were the first.
template <typename Levels>
struct LaterQuads {
  const Levels& levels;

  THIMBLE_SIMD_INLINE Bytes operator()(size_t quarter, size_t quad) const {
    return levels(quarter, quad + kSlabQuads / 2);
  }
};

template <bool kDot, Bounds kBounds, size_t kCount, typename Levels>
THIMBLE_SIMD_INLINE void add_half_slab(const Levels& levels, const int8_t* codes, float* scores) {
  Words dots[kCount];
#pragma GCC unroll 2
  for (size_t i = 0; i < kCount; ++i) dots[i] = load_vector<Words>(scores + i * kWidth);
  dot_lanes<kDot, kBounds, 0, kSlabQuads / 2>(dots, levels, codes);
#pragma GCC unroll 2
  for (size_t i = 0; i < kCount; ++i) store_vector(scores + i * kWidth, dots[i]);
}

// The same as multiply_keys, for one band, whose slab lies `offset` into the tile.
template <bool kDot, unsigned kBits>
THIMBLE_SIMD void multiply_key_band(const AttendJob& job, size_t tile, size_t band, size_t offset) {
  using Decoder = CodeDecoder<kBits, Side::kKey, true>;
  using Levels = HeldLevels<Decoder>;
  const std::span<const Query> queries = job.queries;
  float* const all_scores = &job.scratch.scores[0][tile * kTileTokens];
  const std::byte* slab = job.segment.tiles[tile] + offset;
  prefetch(slab, job.segment.format.bytes(), slab_bytes(kBits));
#pragma GCC unroll 1
  for (size_t first = 0; first < kQuarters; first += Levels::kCount) {
    const Levels levels(slab + first * sizeof(Bytes));
    for (size_t q = 0; q < queries.size(); ++q) {
      float* scores = all_scores + q * kSegmentTokens + first * kWidth;
      const int8_t* codes = queries[q].codes + band * kBandChannels;
      add_half_slab<kDot, Decoder::kBounds, Levels::kCount>(levels, codes, scores);
      add_half_slab<kDot, Decoder::kBounds, Levels::kCount>(LaterQuads<Levels>{levels}, codes,
                                                            scores + kSlabLanes);
    }
  }
}

// Adds the products of one slab of a tile's values to its 16 channels of every query's sums.
template <bool kDot, typename Decoder>
THIMBLE_SIMD_INLINE void add_value_slab(const AttendJob& job, size_t tile, const std::byte* slab,
                                        float* sums) {
  using Levels = HeldLevels<Decoder>;
  const AttendScratch& scratch = job.scratch;
  const size_t count = job.queries.size();
  const size_t size = job.head_size();
#pragma GCC unroll 1
  for (size_t first = 0; first < kQuarters; first += Levels::kCount) {
    const Levels levels(slab + first * sizeof(Bytes));
    for (size_t q = 0; q < count; ++q) {
      Words dots[Levels::kCount] = {};
      dot_lanes<kDot, Decoder::kBounds>(dots, levels, &scratch.shares[q][tile * kTileTokens]);
      const Floats unit = splat(scratch.share_scales[q][tile]);
#pragma GCC unroll 2
      for (size_t i = 0; i < Levels::kCount; ++i) {
        float* sum = sums + q * size + (first + i) * kWidth;
        store_floats(sum, load_floats(sum) + to_floats(dots[i]) * unit);
      }
    }
  }
}

template <bool kDot, unsigned kBits>
THIMBLE_SIMD void multiply_values(const AttendJob& job, size_t tile, float* sums) {
  const size_t size = job.head_size();
  const size_t ahead = job.segment.format.bytes();
  const std::byte* slab = job.side(tile, Side::kValue) + kTileScaleBytes;
  for (size_t channel = 0; channel < size; channel += kSlabLanes, slab += slab_bytes(kBits)) {
    prefetch(slab, ahead, slab_bytes(kBits));
    add_value_slab<kDot, CodeDecoder<kBits, Side::kValue>>(job, tile, slab, sums + channel);
  }
}

template <bool kDot, unsigned kBits>
THIMBLE_SIMD void multiply_value_band(const AttendJob& job, size_t tile, size_t offset,
                                      float* sums) {
  const std::byte* slab = job.segment.tiles[tile] + offset;
  prefetch(slab, job.segment.format.bytes(), slab_bytes(kBits));
  add_value_slab<kDot, CodeDecoder<kBits, Side::kValue, true>>(job, tile, slab, sums);
}

}  // namespace

template <bool kDot>
void Products<kDot>::score(const AttendJob& job, const Lanes* offsets, Lookahead& /*next*/) {
  for (size_t q = 0; q < job.queries.size(); ++q) {
    std::fill_n(job.scratch.scores[q].begin(), job.tiles * kTileTokens, 0.0F);
  }
  if (job.is_banded()) {
    for (size_t tile = 0; tile < job.tiles; ++tile) {
      for_each_band(job.segment.format, Side::kKey, [&](auto bits, size_t band, size_t offset) {
        multiply_key_band<kDot, bits.value>(job, tile, band, offset);
      });
    }
    return scale_scores(job, offsets, kPrefersUnsignedLevels ? band_excesses(job) : Excesses{});
  }
  visit_width(job.segment.format.widths.key, [&](auto bits) {
    for (size_t tile = 0; tile < job.tiles; ++tile) multiply_keys<kDot, bits.value>(job, tile);
    scale_scores(job, offsets, plain_excesses(job, CodeDecoder<bits.value, Side::kKey>::kBias));
  });
}

template <bool kDot>
void Products<kDot>::sum(const AttendJob& job, Lookahead& /*next*/, float* sums) {
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (job.is_banded()) {
      for_each_band(job.segment.format, Side::kValue, [&](auto bits, size_t band, size_t offset) {
        multiply_value_band<kDot, bits.value>(job, tile, offset, sums + band * kBandChannels);
      });
    } else {
      visit_width(job.segment.format.widths.value,
                  [&](auto bits) { multiply_values<kDot, bits.value>(job, tile, sums); });
    }
  }
}

template void Products<false>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<false>::sum(const AttendJob&, Lookahead&, float*);
#if defined(THIMBLE_SIMD_HAS_DOT)
template void Products<true>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<true>::sum(const AttendJob&, Lookahead&, float*);
#endif

}  // namespace thimble::core::simd128
