// Attention on TurboQuant codes. Part of a slab is decoded into registers by table look-ups, once
// for all the queries, and multiplied as bytes.
#include "backends/simd128/products.hpp"
#include "backends/vector/scores.hpp"

namespace thimble::core::simd128 {
namespace {

// Gives each quad's levels plus kBias.
template <unsigned kBits, Side kSide>
struct CodeDecoder {
  static constexpr const turboquant::Codebook& kBook = *turboquant::codebook(kBits);
  static constexpr int kLargest = kBook.largest();
  static constexpr int kLowest = kBits == 8 ? -128 : -kLargest;
  static constexpr bool kKeys = kSide == Side::kKey;
  static constexpr int kBias = kKeys && kBits < 8 && kPrefersUnsignedLevels ? kLargest : 0;
  static constexpr int kLimit = static_cast<int>(kKeys ? query_limit(kBits) : kShareLimit);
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

template <bool kDot, unsigned kBits>
THIMBLE_SIMD void multiply_values(const AttendJob& job, size_t tile, float* sums) {
  using Decoder = CodeDecoder<kBits, Side::kValue>;
  using Levels = HeldLevels<Decoder>;
  const AttendScratch& scratch = job.scratch;
  const size_t count = job.queries.size();
  const size_t size = job.head_size();
  const size_t ahead = job.segment.format.bytes();
  const std::byte* slab = job.side(tile, Side::kValue) + kTileScaleBytes;
  for (size_t channel = 0; channel < size; channel += kSlabLanes, slab += slab_bytes(kBits)) {
    prefetch(slab, ahead, slab_bytes(kBits));
#pragma GCC unroll 1
    for (size_t first = 0; first < kQuarters; first += Levels::kCount) {
      const Levels levels(slab + first * sizeof(Bytes));
      for (size_t q = 0; q < count; ++q) {
        Words dots[Levels::kCount] = {};
        dot_lanes<kDot, Decoder::kBounds>(dots, levels, &scratch.shares[q][tile * kTileTokens]);
        const Floats unit = splat(scratch.share_scales[q][tile]);
#pragma GCC unroll 2
        for (size_t i = 0; i < Levels::kCount; ++i) {
          float* sum = sums + q * size + channel + (first + i) * kWidth;
          store_floats(sum, load_floats(sum) + to_floats(dots[i]) * unit);
        }
      }
    }
  }
}

}  // namespace

template <bool kDot>
void Products<kDot>::score(const AttendJob& job, const Lanes* offsets, Lookahead& /*next*/) {
  for (size_t q = 0; q < job.queries.size(); ++q) {
    std::fill_n(job.scratch.scores[q].data(), job.tiles * kTileTokens, 0.0F);
  }
  visit_width(job.segment.format.widths.key, [&](auto bits) {
    for (size_t tile = 0; tile < job.tiles; ++tile) multiply_keys<kDot, bits.value>(job, tile);
    scale_scores(job, offsets, CodeDecoder<bits.value, Side::kKey>::kBias);
  });
}

template <bool kDot>
void Products<kDot>::sum(const AttendJob& job, Lookahead& /*next*/, float* sums) {
  visit_width(job.segment.format.widths.value, [&](auto bits) {
    for (size_t tile = 0; tile < job.tiles; ++tile)
      multiply_values<kDot, bits.value>(job, tile, sums);
  });
}

template void Products<false>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<false>::sum(const AttendJob&, Lookahead&, float*);
#if defined(THIMBLE_SIMD_HAS_DOT)
template void Products<true>::score(const AttendJob&, const Lanes*, Lookahead&);
template void Products<true>::sum(const AttendJob&, Lookahead&, float*);
#endif

}  // namespace thimble::core::simd128
