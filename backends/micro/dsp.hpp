// What words.cpp needs of a processor, with the DSP extension of the Cortex-M4, M7 and M33. Its
// `smlad` adds the products of two pairs of 16-bit integers. portable.hpp says what each part does.
#pragma once

#include <arm_acle.h>

#include "backends/micro/half_slab.hpp"

namespace thimble::core::micro {

constexpr uint32_t level_pair(int first, int second) {
  return static_cast<uint16_t>(first) | static_cast<uint32_t>(second) << 16U;
}

THIMBLE_MICRO_INLINE uint32_t factor_pair(int first, int second) {
  uint32_t pair = 0;
  __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(pair) : "r"(first), "r"(second));
  return pair;
}

// Bytes 0 and 2 are for the first pair, and 1 and 3 for the second.
using Raises = uint32_t;

constexpr Raises make_raises(const std::array<uint8_t, 4>& by) {
  return level_pair(by[0], by[1]) | level_pair(by[2], by[3]) << 8U;
}

// This and the next are in assembly, as the intrinsics cannot rotate their operand.
THIMBLE_MICRO_INLINE TwoPairs raised(TwoPairs levels, Raises by) {
  uint32_t first = 0;
  uint32_t second = 0;
  __asm__("uxtab16 %0, %1, %2" : "=r"(first) : "r"(levels.first), "r"(by));
  __asm__("uxtab16 %0, %1, %2, ror #8" : "=r"(second) : "r"(levels.second), "r"(by));
  return {first, second};
}

THIMBLE_MICRO_INLINE int32_t odd_bytes(int32_t bytes) {
  int32_t pair = 0;
  __asm__("sxtb16 %0, %1, ror #8" : "=r"(pair) : "r"(bytes));
  return pair;
}

inline constexpr uint32_t kEmptyPairSum = 0;
inline constexpr int32_t kLargestPairSum = 0x7FFFFFFF;

THIMBLE_MICRO_INLINE int32_t total_of(uint32_t sum) { return static_cast<int32_t>(sum); }

THIMBLE_MICRO_INLINE uint32_t add_pair(uint32_t sum, uint32_t levels, uint32_t factors) {
  return static_cast<uint32_t>(
      __smlad(static_cast<int32_t>(levels), static_cast<int32_t>(factors), total_of(sum)));
}

inline constexpr size_t kByteLanes = 4;

THIMBLE_MICRO_INLINE void add_byte_quad(const std::byte* lanes, const int8_t* factors,
                                        int32_t (&sums)[kByteLanes]) {
  const auto four = load_aligned<int32_t>(factors);
  const int32_t even = __sxtb16(four);
  const int32_t odd = odd_bytes(four);
#pragma GCC unroll 8
  for (size_t lane = 0; lane < kByteLanes; ++lane) {
    const auto levels = load_aligned<int32_t>(lanes + 4 * lane);
    sums[lane] = __smlad(odd_bytes(levels), odd, __smlad(__sxtb16(levels), even, sums[lane]));
    keep_order(sums[lane]);
  }
}

}  // namespace thimble::core::micro
