// The products of a slab in 32-bit words: with Arm's DSP extension, or in portable C++. A decoded
// slab is laid out as one of 8 bits.
#include "backends/target.hpp"

#if THIMBLE_MICRO_BACKEND && !THIMBLE_MICRO_HELIUM
#if THIMBLE_MICRO_DSP
#include "backends/micro/dsp.hpp"
#else
#include "backends/micro/portable.hpp"
#endif
#include "codecs/half.hpp"

namespace thimble::core::micro {
namespace {

THIMBLE_MICRO_INLINE uint32_t byte_of(uint32_t word, size_t index) {
  return word >> (8 * index) & 0xFFU;
}

// For the first kQuads of a slab of bytes. A whole slab sets the dots, and a half adds to them.
template <size_t kQuads>
[[gnu::noinline]] void multiply_bytes(const std::byte* slab, const int8_t* factors, int32_t* dots) {
#pragma GCC unroll 1
  for (const int32_t* end = dots + kSlabLanes; dots != end; dots += kByteLanes) {
    int32_t sums[kByteLanes];
#pragma GCC unroll 8
    for (size_t i = 0; i < kByteLanes; ++i) sums[i] = kQuads == kSlabQuads ? 0 : dots[i];
#pragma GCC unroll 8
    for (size_t quad = 0; quad < kQuads; ++quad) {
      add_byte_quad(slab + quad * kLineBytes, factors + 4 * quad, sums);
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kByteLanes; ++i) dots[i] = sums[i];
    slab += 4 * kByteLanes;
  }
}

template <unsigned kBits>
void decode_half(const std::byte* slab, size_t half, const int8_t* levels, std::byte* decoded) {
  const HalfSlab<kBits> codes(slab, half);
  auto* out = reinterpret_cast<int8_t*>(decoded + half * kHalfQuads * kLineBytes);
#pragma GCC unroll 1
  for (size_t lane = 0; lane < kSlabLanes; ++lane, out += 4) {
    uint32_t quads[kHalfQuads];
    codes.read(lane, quads);
#pragma GCC unroll 16
    for (size_t term = 0; term < kHalfTerms; ++term) {
      out[term / 4 * kLineBytes + term % 4] = levels[byte_of(quads[term / 4], term % 4)];
    }
  }
}

template <unsigned kBits>
void add_coded_half(const std::byte* slab, size_t half, const int8_t* levels, const int8_t* factors,
                    int32_t* dots) {
  const HalfSlab<kBits> codes(slab, half);
#pragma GCC unroll 1
  for (size_t lane = 0; lane < kSlabLanes; ++lane) {
    uint32_t quads[kHalfQuads];
    codes.read(lane, quads);
    int32_t dot = dots[lane];
#pragma GCC unroll 16
    for (size_t term = 0; term < kHalfTerms; ++term) {
      dot += levels[byte_of(quads[term / 4], term % 4)] * factors[term];
      keep_order(dot);
    }
    dots[lane] = dot;
  }
}

// Weights with row scales are decoded two at a time. A byte of a 4-bit plane holds the same term of
// two neighbouring quads, and is the index of their pair of levels. At 3 bits the index is two low
// fields and then two high ones.
template <unsigned kBits>
constexpr auto kLevelPairs = [] {
  std::array<uint32_t, kBits == 3 ? 64 : 256> pairs{};
  for (unsigned index = 0; index < pairs.size(); ++index) {
    const auto level = [&](unsigned which) {
      const unsigned code = kBits == 3 ? (index >> 2 * which) % 4 + (index >> (4 + which)) % 2 * 4
                                       : (index >> 4 * which) % 16;
      return weight_level(row_type(kBits), code);
    };
    pairs[index] = level_pair(level(0), level(1));
  }
  return pairs;
}();

// What four quads' high fields add to their levels: bytes 0 and 2 for the first pair, and 1 and 3
// for the second.
template <unsigned kBits>
constexpr auto kHighLevels = [] {
  constexpr unsigned kWidth = kBits - 4;
  std::array<uint32_t, 1U << 4 * kWidth> words{};
  for (unsigned index = 0; index < words.size(); ++index) {
    for (unsigned quad = 0; quad < 4; ++quad) {
      const unsigned field = (index >> quad * kWidth) % (1U << kWidth);
      const auto level = static_cast<uint8_t>(row_levels(row_type(kBits)).high[field]);
      words[index] |= uint32_t{level} << (quad % 2 * 16 + quad / 2 * 8);
    }
  }
  return words;
}();

// A lane is multiplied in steps. Each takes the same term of a half's four quads, as two pairs.
constexpr size_t kRowSteps = kSlabTerms / 4;

struct TwoPairs {
  uint32_t first, second;
};

// `bytes` points at that lane and term in the slab's first line.
template <unsigned kBits>
THIMBLE_MICRO_INLINE TwoPairs read_pairs(const uint8_t* bytes, size_t half, const uint32_t* pairs,
                                         const uint32_t* high_levels) {
  const auto line = [=](size_t number) -> uint32_t { return bytes[number * kLineBytes]; };
  if constexpr (kBits == 3) {
    const uint32_t low = line(half);
    const uint32_t high = line(2) >> 4 * half;
    return {pairs[low % 16 + (high % 4 << 4U)], pairs[low / 16 + ((high & 12U) << 2U)]};
  }
  const TwoPairs low = {pairs[line(2 * half)], pairs[line(2 * half + 1)]};
  if constexpr (kBits == 4) return low;
  const uint32_t high = high_levels[kBits == 5 ? (line(4) >> 4 * half) % 16 : line(4 + half)];
  return {add_even_bytes(low.first, high), add_odd_bytes(low.second, high)};
}

template <unsigned kBits>
[[gnu::flatten]] void multiply_rows_of(const std::byte* slab, const TwoPairs* factors,
                                       int32_t* dots) {
  constexpr size_t kLanesAtOnce = kBits == 4 ? 4 : 2;
  constexpr int kLargestStep = 4 * 127 * -weight_level(row_type(kBits), 0);
  static_assert(-weight_level(row_type(kBits), 0) >= highest_level(row_type(kBits)));
  constexpr size_t kStepsInASum =
      std::bit_floor(std::min<size_t>(kRowSteps, kLargestPairSum / kLargestStep));
  const uint32_t* pairs = kLevelPairs<kBits>.data();
  const uint32_t* high_levels = nullptr;
  if constexpr (kBits > 4) high_levels = kHighLevels<kBits>.data();
  const auto* bytes = reinterpret_cast<const uint8_t*>(slab);
#pragma GCC unroll 1
  for (const int32_t* end = dots + kSlabLanes; dots != end; dots += kLanesAtOnce) {
    int32_t totals[kLanesAtOnce] = {};
    uint32_t sums[kLanesAtOnce] = {};
#pragma GCC unroll 8
    for (size_t step = 0; step < kRowSteps; ++step) {
      const TwoPairs by = factors[step];
#pragma GCC unroll 4
      for (size_t i = 0; i < kLanesAtOnce; ++i) {
        const TwoPairs levels =
            read_pairs<kBits>(bytes + 4 * i + step % 4, step / 4, pairs, high_levels);
        if (step % kStepsInASum == 0) sums[i] = kEmptyPairSum;
        sums[i] = add_pair(add_pair(sums[i], levels.first, by.first), levels.second, by.second);
        keep_order(sums[i]);
        if ((step + 1) % kStepsInASum == 0) totals[i] += total_of(sums[i]);
      }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanesAtOnce; ++i) dots[i] = totals[i];
    bytes += 4 * kLanesAtOnce;
  }
}

#if THIMBLE_MICRO_DSP && (__ARM_FP & 2)
// The processor converts halves.
THIMBLE_MICRO_INLINE void read_two_halves(const std::byte* from, float* to) {
  const auto both = load_aligned<float>(from);
  __asm__("vcvtb.f32.f16 %0, %1" : "=t"(to[0]) : "t"(both));
  __asm__("vcvtt.f32.f16 %0, %1" : "=t"(to[1]) : "t"(both));
}
#else
THIMBLE_MICRO_INLINE float to_float(int32_t half) {
  // Nearly every scale is a normal number, which needs only its exponent's bias changed.
  if (((half + 0x400) & 0x7800) == 0) [[unlikely]] {
    return from_f16(static_cast<uint16_t>(half));
  }
  const uint32_t moved = static_cast<uint32_t>(half) << 13U;
  return __builtin_bit_cast(float, (moved & 0x8FFFE000U) + (112U << 23U));
}

THIMBLE_MICRO_INLINE void read_two_halves(const std::byte* from, float* to) {
  const auto both = load_aligned<int32_t>(from);
  to[0] = to_float(static_cast<int16_t>(both));
  to[1] = to_float(both >> 16);
}
#endif

}  // namespace

SlabProducts::SlabProducts(const std::byte* slab, const Code& code, size_t vectors)
    : slab_(slab), code_(code), is_decoded_(code.bits < 8 && vectors > 1) {
  if (!is_decoded_) return;
  visit_table_width(code.bits, [&](auto bits) {
#pragma GCC unroll 1
    for (size_t half = 0; half < 2; ++half) {
      decode_half<bits>(slab, half, code.levels.data(), decoded_.data());
    }
  });
}

void SlabProducts::multiply(const int8_t* factors, SlabSums& dots) const {
  if (is_decoded_ || code_.bits == 8) {
    return multiply_bytes<kSlabQuads>(is_decoded_ ? decoded_.data() : slab_, factors, dots.data());
  }
  clear(dots);
  add_half(0, factors, dots);
  add_half(1, factors + kHalfTerms, dots);
}

[[gnu::noinline]] void SlabProducts::add_half(size_t half, const int8_t* factors,
                                              SlabSums& dots) const {
  if (is_decoded_ || code_.bits == 8) {
    const std::byte* bytes = is_decoded_ ? decoded_.data() : slab_;
    return multiply_bytes<kHalfQuads>(bytes + half * kHalfQuads * kLineBytes, factors, dots.data());
  }
  visit_table_width(code_.bits, [&](auto bits) {
    add_coded_half<bits>(slab_, half, code_.levels.data(), factors, dots.data());
  });
}

void multiply_rows(WeightType type, const std::byte* slab, const int8_t* factors, SlabSums& dots) {
  TwoPairs paired[kRowSteps];
#pragma GCC unroll 8
  for (size_t step = 0; step < kRowSteps; ++step) {
    const int8_t* first = factors + step / 4 * kHalfTerms + step % 4;
    paired[step] = {factor_pair(first[0], first[4]), factor_pair(first[8], first[12])};
  }
  switch (type) {
    case WeightType::kRow3: return multiply_rows_of<3>(slab, paired, dots.data());
    case WeightType::kRow4: return multiply_rows_of<4>(slab, paired, dots.data());
    case WeightType::kRow5: return multiply_rows_of<5>(slab, paired, dots.data());
    default: return multiply_rows_of<6>(slab, paired, dots.data());
  }
}

[[gnu::flatten]] void add_scaled(const SlabSums& dots, float unit, float* sums) {
#pragma GCC unroll 16
  for (size_t lane = 0; lane < kSlabLanes; ++lane) {
    sums[lane] += static_cast<float>(dots[lane]) * unit;
  }
}

[[gnu::flatten]] void add_scaled(const SlabSums& dots, const float* scales, float unit,
                                 float* sums) {
#pragma GCC unroll 16
  for (size_t lane = 0; lane < kSlabLanes; ++lane) {
    sums[lane] += static_cast<float>(dots[lane]) * (scales[lane] * unit);
  }
}

void read_halves(const std::byte* halves, float* values) {
#pragma GCC unroll 4
  for (size_t lane = 0; lane < kSlabLanes; lane += 2)
    read_two_halves(halves + 2 * lane, values + lane);
}

}  // namespace thimble::core::micro
#endif
