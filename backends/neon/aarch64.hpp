// The NEON operations that are particular to 64-bit Arm.
#pragma once

#include <arm_neon.h>

#include "backends/simd128/types.hpp"

#define THIMBLE_SIMD_CONVERTS_F16
#define THIMBLE_SIMD_HAS_I8MM

namespace thimble::core::simd128 {

using Floats = float32x4_t;

THIMBLE_SIMD_INLINE Floats load_f16(const std::byte* from) {
  return vcvt_f32_f16(load<float16x4_t>(from));
}
THIMBLE_SIMD_INLINE void load_f16(const std::byte* from, Floats* two) {
  const auto halves = load_vector<float16x8_t>(from);
  two[0] = vcvt_f32_f16(vget_low_f16(halves));
  two[1] = vcvt_high_f32_f16(halves);
}

// Each index is below 16, or below 32.
THIMBLE_SIMD_INLINE Bytes look_up(Bytes table, Bytes index) {
  return vqtbl1q_s8(table, as<uint8x16_t>(index));
}
THIMBLE_SIMD_INLINE Bytes look_up(Bytes low, Bytes high, Bytes index) {
  const auto code = as<uint8x16_t>(index);
  return vqtbx1q_s8(vqtbl1q_s8(low, code), high, code - 16);
}

THIMBLE_SIMD_INLINE Words add_neighbours(Words a, Words b) { return vpaddq_s32(a, b); }

THIMBLE_SIMD_INLINE Bytes repeat_quad(Words factors, size_t quad) {
  // Otherwise GCC loads the quads in pairs, and shifts them apart.
  __asm__("" : "+w"(factors));
  switch (quad) {
    case 0: return as<Bytes>(vdupq_laneq_s32(factors, 0));
    case 1: return as<Bytes>(vdupq_laneq_s32(factors, 1));
    case 2: return as<Bytes>(vdupq_laneq_s32(factors, 2));
    default: return as<Bytes>(vdupq_laneq_s32(factors, 3));
  }
}

// The products of each half of `levels` with a repeated quad.
THIMBLE_SIMD_INLINE int16x8x2_t multiply_bytes(Bytes levels, Bytes four) {
  return {{vmull_s8(vget_low_s8(levels), vget_low_s8(four)), vmull_high_s8(levels, four)}};
}
THIMBLE_SIMD_INLINE int16x8x2_t add_byte_products(int16x8x2_t sums, Bytes levels, Bytes four) {
  return {{vmlal_s8(sums.val[0], vget_low_s8(levels), vget_low_s8(four)),
           vmlal_high_s8(sums.val[1], levels, four)}};
}

// An instruction is given by its encoding, so that a file built for any Armv8 can hold it, with any
// assembler. The .irp lets a register's name stand for its number.
template <uint32_t kEncoding>
THIMBLE_SIMD_INLINE void accumulate(Words& total, Bytes left, Bytes right) {
  __asm__(
      ".irp "
      "n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
      ".set .Lv\\n, \\n\n"
      ".endr\n"
      ".inst %c3 + .L%0 + (.L%1 << 5) + (.L%2 << 16)"
      : "+w"(total)
      : "w"(left), "w"(right), "n"(kEncoding));
}

// sdot total.4s, levels.16b, factors.4b[kQuad]
template <size_t kQuad>
THIMBLE_SIMD_INLINE void sdot(Words& total, Bytes levels, Bytes factors) {
  accumulate<0x4F80E000 + (kQuad % 2 << 21) + (kQuad / 2 << 11)>(total, levels, factors);
}

// Each operand is two rows of eight bytes. Word 2 * i + j of `total` gains the dot product of row i
// of `left` with row j of `right`.
THIMBLE_SIMD_INLINE void smmla(Words& total, Bytes left, Bytes right) {
  accumulate<0x4E80A400>(total, left, right);
}

// The first or the last halves of two vectors.
THIMBLE_SIMD_INLINE Words first_halves(Words a, Words b) {
  return as<Words>(vzip1q_s64(as<int64x2_t>(a), as<int64x2_t>(b)));
}
THIMBLE_SIMD_INLINE Words last_halves(Words a, Words b) {
  return as<Words>(vzip2q_s64(as<int64x2_t>(a), as<int64x2_t>(b)));
}

}  // namespace thimble::core::simd128
