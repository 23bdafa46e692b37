// The operations of backends/simd128 on NEON.
#pragma once

#if defined(__aarch64__)
#include "backends/neon/aarch64.hpp"
#else
#include "backends/neon/aarch32.hpp"
#endif

#define THIMBLE_SIMD_HAS_DOT

namespace thimble::core::simd128 {

using ShiftUnit = UnsignedBytes;

inline constexpr const char* kName = "neon";
inline constexpr size_t kVectorRegisters = sizeof(void*) == 8 ? 32 : 16;
inline constexpr bool kPrefersUnsignedLevels = false;

THIMBLE_SIMD_INLINE Floats to_floats(Words x) { return vcvtq_f32_s32(x); }
THIMBLE_SIMD_INLINE Words truncate(Floats x) { return vcvtq_s32_f32(x); }

// In order, and with saturation.
THIMBLE_SIMD_INLINE Bytes narrow(const Words (&x)[4]) {
  return vcombine_s8(vqmovn_s16(vcombine_s16(vqmovn_s32(x[0]), vqmovn_s32(x[1]))),
                     vqmovn_s16(vcombine_s16(vqmovn_s32(x[2]), vqmovn_s32(x[3]))));
}

THIMBLE_SIMD_INLINE Bytes narrow_unsigned(const Words (&x)[4]) {
  return as<Bytes>(vcombine_u8(vqmovun_s16(vcombine_s16(vqmovn_s32(x[0]), vqmovn_s32(x[1]))),
                               vqmovun_s16(vcombine_s16(vqmovn_s32(x[2]), vqmovn_s32(x[3])))));
}

// Negates the values whose byte of `flags` has that bit set.
THIMBLE_SIMD_INLINE Bytes negate_where(Bytes values, Bytes flags, unsigned bit) {
  const auto negative = as<Bytes>(vtstq_s8(flags, splat_byte(1U << bit)));
  return vsubq_s8(values ^ negative, negative);
}

THIMBLE_SIMD_INLINE Words sum_quads(Bytes x) { return vpaddlq_s16(vpaddlq_s8(x)); }

THIMBLE_SIMD_INLINE Words sum_quad_squares(Bytes x) {
  return add_neighbours(vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(x))),
                        vpaddlq_s16(vmull_s8(vget_high_s8(x), vget_high_s8(x))));
}

// The quarters take turns, so that an in-order core does not wait for each result.
template <size_t kQuad, size_t kEnd, size_t kCount, typename Levels>
THIMBLE_SIMD_INLINE void dot_by_sdot(Words (&totals)[kCount], const Levels& levels,
                                     const int8_t* factors) {
  const auto sixteen = load_vector<Bytes>(factors + kQuad / 4 * 16);
#pragma GCC unroll 4
  for (size_t i = 0; i < kCount; ++i) sdot<kQuad % 4>(totals[i], levels(i, kQuad), sixteen);
  if constexpr (kQuad + 1 < kEnd) dot_by_sdot<kQuad + 1, kEnd>(totals, levels, factors);
}

// Products are added in 16 bits for as many quads as is safe, and then widened in pairs.
template <size_t kGroup, size_t kBegin, size_t kEnd, size_t kCount, typename Levels>
THIMBLE_SIMD_INLINE void dot_by_widening(Words (&totals)[kCount], const Levels& levels,
                                         const int8_t* factors) {
  int16x8x2_t products[kCount] = {};
  Words low[kCount] = {};
  Words high[kCount] = {};
#pragma GCC unroll 8
  for (size_t quad = kBegin; quad < kEnd; ++quad) {
    const auto four = repeat_quad(load_vector<Words>(factors + quad / 4 * 16), quad % 4);
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i) {
      int16x8x2_t& sums = products[i];
      sums = quad % kGroup == 0 ? multiply_bytes(levels(i, quad), four)
                                : add_byte_products(sums, levels(i, quad), four);
      if (quad % kGroup != kGroup - 1) continue;
      const bool first = quad < kBegin + kGroup;
      low[i] = first ? vpaddlq_s16(sums.val[0]) : vpadalq_s16(low[i], sums.val[0]);
      high[i] = first ? vpaddlq_s16(sums.val[1]) : vpadalq_s16(high[i], sums.val[1]);
    }
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < kCount; ++i) totals[i] += add_neighbours(low[i], high[i]);
}

// Adds to each of `totals` a quarter's dot products with 32 factors, over the quads [kBegin, kEnd).
template <bool kDot, Bounds kBounds, size_t kBegin = 0, size_t kEnd = kSlabQuads, size_t kCount,
          typename Levels>
THIMBLE_SIMD_INLINE void dot_lanes(Words (&totals)[kCount], const Levels& levels,
                                   const void* factors) {
  static_assert(kBounds.highest_level <= 127 && kBounds.highest_factor <= 127);
  const auto* bytes = static_cast<const int8_t*>(factors);
  if constexpr (kDot) {
    dot_by_sdot<kBegin, kEnd>(totals, levels, bytes);
  } else {
    constexpr size_t kGroup = std::min(kBounds.products_in_short(), kEnd - kBegin);
    dot_by_widening<kGroup, kBegin, kEnd>(totals, levels, bytes);
  }
}

}  // namespace thimble::core::simd128
