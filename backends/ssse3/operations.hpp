// The operations of backends/simd128 on SSSE3, which is all that many Atoms and Celerons have.
#pragma once

#include <tmmintrin.h>

#include "backends/simd128/types.hpp"

namespace thimble::core::simd128 {

using Floats = __m128;
using ShiftUnit = UnsignedShorts;

inline constexpr const char* kName = "ssse3";
inline constexpr size_t kVectorRegisters = 16;
// pmaddubsw wants one operand unsigned.
inline constexpr bool kPrefersUnsignedLevels = true;

template <typename Vector>
THIMBLE_SIMD_INLINE __m128i raw(Vector vector) {
  return as<__m128i>(vector);
}

THIMBLE_SIMD_INLINE Floats to_floats(Words x) { return _mm_cvtepi32_ps(raw(x)); }
THIMBLE_SIMD_INLINE Words truncate(Floats x) { return as<Words>(_mm_cvttps_epi32(x)); }

// Each index is below 16, or below 32.
THIMBLE_SIMD_INLINE Bytes look_up(Bytes table, Bytes index) {
  return as<Bytes>(_mm_shuffle_epi8(raw(table), raw(index)));
}
THIMBLE_SIMD_INLINE Bytes look_up(Bytes low, Bytes high, Bytes index) {
  // An index with its top bit set gives 0.
  const auto code = as<UnsignedBytes>(index);
  return look_up(low, as<Bytes>(code + 0x70)) | look_up(high, as<Bytes>(code - 16));
}

// In order, and with saturation.
THIMBLE_SIMD_INLINE Bytes narrow(const Words (&x)[4]) {
  return as<Bytes>(_mm_packs_epi16(_mm_packs_epi32(raw(x[0]), raw(x[1])),
                                   _mm_packs_epi32(raw(x[2]), raw(x[3]))));
}

THIMBLE_SIMD_INLINE Bytes narrow_unsigned(const Words (&x)[4]) {
  return as<Bytes>(_mm_packus_epi16(_mm_packs_epi32(raw(x[0]), raw(x[1])),
                                    _mm_packs_epi32(raw(x[2]), raw(x[3]))));
}

// Negates the values whose byte of `flags` has that bit set.
THIMBLE_SIMD_INLINE Bytes negate_where(Bytes values, Bytes flags, unsigned bit) {
  const Bytes signs = as<Bytes>(as<UnsignedShorts>(flags) << (7 - bit)) | 1;
  return as<Bytes>(_mm_sign_epi8(raw(values), raw(signs)));
}

THIMBLE_SIMD_INLINE Words sum_pairs(__m128i shorts) {
  return as<Words>(_mm_madd_epi16(shorts, _mm_set1_epi16(1)));
}

THIMBLE_SIMD_INLINE Words sum_quads(Bytes x) {
  return sum_pairs(_mm_maddubs_epi16(_mm_set1_epi8(1), raw(x)));
}

THIMBLE_SIMD_INLINE Words sum_quad_squares(Bytes x) {
  return sum_pairs(_mm_maddubs_epi16(raw(x), raw(x)));
}

template <Bounds kBounds>
THIMBLE_SIMD_INLINE __m128i multiply_pairs(__m128i levels, __m128i factors) {
  if constexpr (kBounds.lowest_factor >= 0) return _mm_maddubs_epi16(factors, levels);
  if constexpr (kBounds.lowest_level >= 0) return _mm_maddubs_epi16(levels, factors);
  return _mm_maddubs_epi16(_mm_abs_epi8(levels), _mm_sign_epi8(factors, levels));
}

// Adds to each of `totals` a quarter's dot products with 32 factors, over the quads [kBegin, kEnd).
template <bool kDot, Bounds kBounds, size_t kBegin = 0, size_t kEnd = kSlabQuads, size_t kCount,
          typename Levels>
THIMBLE_SIMD_INLINE void dot_lanes(Words (&totals)[kCount], const Levels& levels,
                                   const void* factors) {
  constexpr size_t kGroup = std::min(kBounds.products_in_short() / 2, kEnd - kBegin);
  static_assert(kGroup > 0, "a pair of products would saturate");
  __m128i pairs[kCount] = {};
#pragma GCC unroll 8
  for (size_t quad = kBegin; quad < kEnd; ++quad) {
    const auto sixteen = load_vector<Words>(static_cast<const int8_t*>(factors) + quad / 4 * 16);
    const __m128i four = raw(splat_word(sixteen[quad % 4]));
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) {
      const __m128i product = multiply_pairs<kBounds>(raw(levels(i, quad)), four);
      pairs[i] = quad % kGroup == 0 ? product : _mm_add_epi16(pairs[i], product);
      if (quad % kGroup == kGroup - 1) totals[i] += sum_pairs(pairs[i]);
      // Left to itself the compiler forms every product first, and runs out of registers.
      __asm__("" : "+x"(pairs[i]), "+x"(totals[i]));
    }
  }
}

}  // namespace thimble::core::simd128
