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
#pragma GCC unroll 16
    for (size_t i = 0; i < kByteLanes; ++i) sums[i] = kQuads == kSlabQuads ? 0 : dots[i];
#pragma GCC unroll 8
    for (size_t quad = 0; quad < kQuads; ++quad) {
      add_byte_quad(slab + quad * kLineBytes, factors + 4 * quad, sums);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kByteLanes; ++i) dots[i] = sums[i];
    slab += 4 * kByteLanes;
  }
}

template <unsigned kBits>
[[gnu::noinline, gnu::flatten]] void decode_half(const std::byte* slab, size_t half,
                                                 const int8_t* levels, std::byte* decoded) {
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
[[gnu::noinline, gnu::flatten]] void add_coded_half(const std::byte* slab, size_t half,
                                                    const int8_t* levels, const int8_t* factors,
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

// These two are apart from their callers, which then save no registers for a slab of bytes.
[[gnu::noinline]] void decode(const std::byte* slab, const Code& code, std::byte* decoded) {
  visit_table_width(code.bits, [&](auto bits) {
    decode_half<bits>(slab, 0, code.levels.data(), decoded);
    decode_half<bits>(slab, 1, code.levels.data(), decoded);
  });
}

[[gnu::noinline]] void multiply_by_halves(const SlabProducts& slab, const int8_t* factors,
                                          SlabSums& dots) {
  clear(dots);
  slab.add_half(0, factors, dots);
  slab.add_half(1, factors + kHalfTerms, dots);
}

// Weights with row scales are decoded two at a time. A byte of a 4-bit plane holds the same term of
// two neighbouring quads, and is the index of their pair of levels, which a high plane then raises.
// At 3 bits the index is two low fields and then two high ones.
template <unsigned kBits>
constexpr auto kLevelPairs = [] {
  std::array<uint32_t, kBits == 3 ? 64 : 256> pairs{};
  for (unsigned index = 0; index < pairs.size(); ++index) {
    const auto level = [&](unsigned which) {
      constexpr unsigned kLowBits = low_plane_bits(kBits);
      const unsigned low = (index >> which * kLowBits) % (1U << kLowBits);
      const unsigned high = kBits == 3 ? (index >> (4 + which)) % 2 : 0;
      return weight_level(row_type(kBits), low | high << kLowBits);
    };
    pairs[index] = level_pair(level(0), level(1));
  }
  return pairs;
}();

// What the high fields of a half's four quads add to their levels.
template <unsigned kBits>
constexpr auto kRaises = [] {
  constexpr unsigned kWidth = kBits - 4;
  std::array<Raises, 1U << 4 * kWidth> raises{};
  for (unsigned index = 0; index < raises.size(); ++index) {
    std::array<uint8_t, kHalfQuads> by{};
    for (unsigned quad = 0; quad < kHalfQuads; ++quad) {
      const unsigned field = (index >> quad * kWidth) % (1U << kWidth);
      by[quad] = static_cast<uint8_t>(row_levels(row_type(kBits)).high[field]);
    }
    raises[index] = make_raises(by);
  }
  return raises;
}();

// Reads one half of one lane as pairs.
template <unsigned kBits>
class PairReader {
 public:
  // `lane` points into the slab's first line.
  THIMBLE_MICRO_INLINE void start(const std::byte* lane, size_t half) {
    lane_ = reinterpret_cast<const uint8_t*>(lane);
    half_ = half;
    if constexpr (kBits == 3) {
      const auto low = load_aligned<uint32_t>(lane + half * kLineBytes);
      const uint32_t high = load_aligned<uint32_t>(lane + 2 * kLineBytes) >> 4 * half;
      indexes_ = {(low & 0x0F * kEachByte) | (high << 4U & 0x30 * kEachByte),
                  (low >> 4U & 0x0F * kEachByte) | (high << 2U & 0x30 * kEachByte)};
    }
  }

  // `term` is counted within a quad.
  [[nodiscard]] THIMBLE_MICRO_INLINE TwoPairs read(size_t term) const {
    constexpr const uint32_t* kPairs = kLevelPairs<kBits>.data();
    if constexpr (kBits == 3) {
      return {kPairs[byte_of(indexes_.first, term)], kPairs[byte_of(indexes_.second, term)]};
    }
    const TwoPairs low = {kPairs[byte(2 * half_, term)], kPairs[byte(2 * half_ + 1, term)]};
    if constexpr (kBits > 4) {
      constexpr const Raises* kByIndex = kRaises<kBits>.data();
      const uint32_t index = kBits == 5 ? (byte(4, term) >> 4 * half_) % 16 : byte(4 + half_, term);
      return raised(low, kByIndex[index]);
    }
    return low;
  }

 private:
  [[nodiscard]] THIMBLE_MICRO_INLINE uint32_t byte(size_t line, size_t term) const {
    return lane_[line * kLineBytes + term];
  }

  const uint8_t* lane_ = nullptr;
  size_t half_ = 0;
  TwoPairs indexes_{};  // at 3 bits, a byte for each term
};

// A lane is multiplied in steps. Each takes the same term of a half's four quads, as two pairs.
constexpr size_t kRowSteps = kSlabTerms / 4;

template <unsigned kBits>
[[gnu::noinline, gnu::flatten]] void multiply_rows_of(const std::byte* slab,
                                                      const TwoPairs* factors, int32_t* dots) {
  constexpr size_t kLanesAtOnce = kBits == 4 ? 4 : 2;
  constexpr int kLargestLevel = -weight_level(row_type(kBits), 0);
  static_assert(kLargestLevel >= highest_level(row_type(kBits)));
  constexpr size_t kStepsInASum =
      std::bit_floor(std::min<size_t>(kRowSteps, kLargestPairSum / (4 * 127 * kLargestLevel)));
#pragma GCC unroll 1
  for (const int32_t* end = dots + kSlabLanes; dots != end; dots += kLanesAtOnce) {
    PairReader<kBits> lanes[kLanesAtOnce];
    uint32_t sums[kLanesAtOnce] = {};
    int32_t totals[kLanesAtOnce] = {};
#pragma GCC unroll 8
    for (size_t step = 0; step < kRowSteps; ++step) {
      const TwoPairs by = factors[step];
#pragma GCC unroll 4
      for (size_t i = 0; i < kLanesAtOnce; ++i) {
        if (step % 4 == 0) lanes[i].start(slab + 4 * i, step / 4);
        if (step % kStepsInASum == 0) sums[i] = kEmptyPairSum;
        const TwoPairs levels = lanes[i].read(step % 4);
        sums[i] = add_pair(add_pair(sums[i], levels.first, by.first), levels.second, by.second);
        keep_order(sums[i]);
        if ((step + 1) % kStepsInASum != 0) continue;
        totals[i] += total_of(sums[i]);
        keep_order(totals[i]);
      }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kLanesAtOnce; ++i) dots[i] = totals[i];
    slab += 4 * kLanesAtOnce;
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
  to[0] = to_float(load_aligned<int16_t>(from));
  to[1] = to_float(load_aligned<int16_t>(from + 2));
}
#endif

}  // namespace

SlabProducts::SlabProducts(const std::byte* slab, const Code& code, size_t vectors)
    : slab_(slab), code_(code), is_decoded_(code.bits < 8 && vectors > 1) {
  if (is_decoded_) decode(slab, code, decoded_.data());
}

void SlabProducts::multiply(const int8_t* factors, SlabSums& dots) const {
  if (is_decoded_ || code_.bits == 8) {
    return multiply_bytes<kSlabQuads>(is_decoded_ ? decoded_.data() : slab_, factors, dots.data());
  }
  multiply_by_halves(*this, factors, dots);
}

void SlabProducts::add_half(size_t half, const int8_t* factors, SlabSums& dots) const {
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
  for (size_t lane = 0; lane < kSlabLanes; lane += 2) {
    read_two_halves(halves + 2 * lane, values + lane);
  }
}

}  // namespace thimble::core::micro
#endif
