// What words.cpp needs of a processor, in portable C++. dsp.hpp has the same for Arm's DSP
// extension.
#pragma once

#include "backends/micro/half_slab.hpp"

namespace thimble::core::micro {

// A pair is two small integers in a word, here as first + 65536 * second. With the factors the
// other way round, the upper half of one 32-bit product is the sum of two products.
constexpr uint32_t level_pair(int first, int second) {
  return static_cast<uint32_t>(first + 65536 * second);
}

THIMBLE_MICRO_INLINE uint32_t factor_pair(int first, int second) {
  return level_pair(second, first);
}

// What the high plane adds to the four levels of two pairs. None is negative.
using Raises = TwoPairs;

constexpr Raises make_raises(const std::array<uint8_t, 4>& by) {
  return {level_pair(by[0], by[1]), level_pair(by[2], by[3])};
}

THIMBLE_MICRO_INLINE TwoPairs raised(TwoPairs levels, const Raises& by) {
  return {levels.first + by.first, levels.second + by.second};
}

// A running sum of the products of pairs. Its lower half is waste, and starts in the middle of its
// range so that it never borrows from the upper one.
inline constexpr uint32_t kEmptyPairSum = 0x8000;
inline constexpr int32_t kLargestPairSum = 0x7FFF;

THIMBLE_MICRO_INLINE uint32_t add_pair(uint32_t sum, uint32_t levels, uint32_t factors) {
  return sum + levels * factors;
}

THIMBLE_MICRO_INLINE int32_t total_of(uint32_t sum) { return static_cast<int32_t>(sum) >> 16; }

// As many lanes as there are registers for. RISC-V has 32, but for its E variants.
#if defined(__riscv) && !defined(__riscv_32e)
inline constexpr size_t kByteLanes = 16;
#else
inline constexpr size_t kByteLanes = 8;
#endif

// Adds the products of a quad's four factors with some lanes of a slab of bytes.
THIMBLE_MICRO_INLINE void add_byte_quad(const std::byte* lanes, const int8_t* factors,
                                        int32_t (&sums)[kByteLanes]) {
  const auto* levels = reinterpret_cast<const int8_t*>(lanes);
#pragma GCC unroll 4
  for (size_t term = 0; term < 4; ++term) {
    const int8_t factor = factors[term];
#pragma GCC unroll 16
    for (size_t lane = 0; lane < kByteLanes; ++lane) {
      sums[lane] += levels[4 * lane + term] * factor;
      keep_order(sums[lane]);
    }
  }
}

}  // namespace thimble::core::micro
