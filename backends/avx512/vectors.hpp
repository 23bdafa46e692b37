// The vector layer on AVX-512. backends/vector/kernels.hpp lists its operations.
#pragma once

// GCC 12 takes the undefined operands of its own intrinsics for uninitialised variables.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#include "backends/avx2/products.hpp"
#include "backends/avx512/avx512.hpp"

#define THIMBLE_AVX512_INLINE THIMBLE_AVX512 inline __attribute__((always_inline))
#undef THIMBLE_VECTOR_SET
#undef THIMBLE_VECTOR
#undef THIMBLE_VECTOR_INLINE
#define THIMBLE_VECTOR_SET avx512
#define THIMBLE_VECTOR THIMBLE_AVX512
#define THIMBLE_VECTOR_INLINE THIMBLE_AVX512_INLINE

namespace thimble::core::avx512 {
inline constexpr size_t kVectorBytes = 64;
}

#include "backends/vector/types.hpp"

namespace thimble::core::avx512 {

using avx2::prefetch;
using avx2::stream_ahead;
using avx2::StripBytes;
using avx2::total_each;

using Floats = __m512;
using Ints = __m512i;  // as the intrinsics take Words and Bytes

inline constexpr size_t kVectorRegisters = 32;
inline constexpr bool kConvertsF16 = true;

// ---- Loads, stores and hints ----

THIMBLE_AVX512_INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
THIMBLE_AVX512_INLINE Floats load_floats(const float* from) { return _mm512_loadu_ps(from); }
THIMBLE_AVX512_INLINE void store_floats(float* to, Floats x) { _mm512_storeu_ps(to, x); }
THIMBLE_AVX512_INLINE Ints load_line(const void* from) { return _mm512_loadu_si512(from); }
THIMBLE_AVX512_INLINE Floats load_f16(const std::byte* from) {
  return _mm512_cvtph_ps(avx2::load32(from));
}
THIMBLE_AVX512_INLINE Floats load_bf16(const std::byte* from) {
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(avx2::load32(from)), 16));
}
THIMBLE_AVX512_INLINE void store_f16(uint16_t* to, Floats x) {
  avx2::store32(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
THIMBLE_AVX512_INLINE Words load_signed_bytes(const void* from) {
  return as<Words>(_mm512_cvtepi8_epi32(avx2::load16(from)));
}

// A permutation reaches 32 floats. The gather instruction is slow on many processors.
THIMBLE_AVX512_INLINE Floats gather(std::span<const float> from, const uint8_t* indexes) {
  const Ints index = _mm512_cvtepu8_epi32(avx2::load16(indexes));
  Floats found{};
  for (size_t first = 0; first < from.size(); first += 2 * kWidth) {
    const Floats part = _mm512_permutex2var_ps(load_floats(&from[first]), index,
                                               load_floats(&from[first + kWidth]));
    const __mmask16 is_reached =
        _mm512_cmpge_epi32_mask(index, _mm512_set1_epi32(static_cast<int>(first)));
    found = _mm512_mask_mov_ps(found, is_reached, part);
  }
  return found;
}

// With this many registers the compiler's own order does no harm.
THIMBLE_AVX512_INLINE void keep_order(Floats& /*x*/) {}

// ---- Lane by lane ----

THIMBLE_AVX512_INLINE Floats to_floats(Ints x) { return _mm512_cvtepi32_ps(x); }
THIMBLE_AVX512_INLINE Floats to_floats(Words x) { return to_floats(as<Ints>(x)); }
THIMBLE_AVX512_INLINE Words truncate(Floats x) { return as<Words>(_mm512_cvttps_epi32(x)); }
THIMBLE_AVX512_INLINE __mmask16 less(Floats a, Floats b) {
  return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ);
}
THIMBLE_AVX512_INLINE Floats keep_where(__mmask16 mask, Floats x) {
  return _mm512_maskz_mov_ps(mask, x);
}
THIMBLE_AVX512_INLINE Floats clear_where(__mmask16 mask, Floats x) {
  return _mm512_mask_mov_ps(x, mask, splat(0));
}
THIMBLE_AVX512_INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
THIMBLE_AVX512_INLINE Floats smaller(Floats a, Floats b) { return _mm512_min_ps(a, b); }

// As in backends/vector/numeric.hpp, in fewer instructions.
THIMBLE_AVX512_INLINE Floats fraction_of(Floats x) {
  return _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
THIMBLE_AVX512_INLINE Floats scale_by_whole(Floats value, Floats x, Floats fraction) {
  return _mm512_scalef_ps(value, x - fraction);
}

// ---- Across lanes. The two halves are combined first, and AVX2 does the rest ----

THIMBLE_AVX512_INLINE avx2::Floats low_half(Floats x) { return _mm512_castps512_ps256(x); }
THIMBLE_AVX512_INLINE avx2::Floats high_half(Floats x) { return _mm512_extractf32x8_ps(x, 1); }
THIMBLE_AVX512_INLINE avx2::Words low_half(Words x) {
  return avx2::as<avx2::Words>(_mm512_castsi512_si256(as<Ints>(x)));
}
THIMBLE_AVX512_INLINE avx2::Words high_half(Words x) {
  return avx2::as<avx2::Words>(_mm512_extracti64x4_epi64(as<Ints>(x), 1));
}

THIMBLE_AVX512_INLINE float largest_lane(Floats x) {
  return avx2::largest_lane(avx2::larger(low_half(x), high_half(x)));
}
THIMBLE_AVX512_INLINE int32_t sum_words(Words x) {
  return avx2::sum_words(low_half(x) + high_half(x));
}

THIMBLE_AVX512_INLINE void largest_of_each(const Words (&x)[kLanes], float* out) {
  avx2::Words halved[kLanes];
#pragma GCC unroll 8
  for (size_t i = 0; i < kLanes; ++i) {
    const avx2::Words low = low_half(x[i]);
    const avx2::Words high = high_half(x[i]);
    halved[i] = low > high ? low : high;
  }
  avx2::largest_of_each(halved, out);
}

struct LaneSums : avx2::LaneSums {
  template <size_t kCount>
  THIMBLE_AVX512_INLINE void add(const Floats (&x)[kCount]) {
#pragma GCC unroll 4
    for (const Floats each : x) lanes = lanes + low_half(each) + high_half(each);
  }
};

// Each lane adds its partner to itself, or takes itself from its partner. A product with 1 or -1 is
// exact, so fusing it changes no bit.
THIMBLE_AVX512_INLINE Floats butterfly(Floats x, Floats partners, __mmask16 upper_lanes) {
  return _mm512_fmadd_ps(x, _mm512_mask_mov_ps(splat(1), upper_lanes, splat(-1)), partners);
}
THIMBLE_AVX512_INLINE Floats hadamard_lanes(Floats x) {
  x = butterfly(x, _mm512_permute_ps(x, 0xB1), 0xAAAA);
  x = butterfly(x, _mm512_permute_ps(x, 0x4E), 0xCCCC);
  x = butterfly(x, _mm512_shuffle_f32x4(x, x, 0xB1), 0xF0F0);
  return butterfly(x, _mm512_shuffle_f32x4(x, x, 0x4E), 0xFF00);
}

// ---- Bytes ----

THIMBLE_AVX512_INLINE Bytes repeat16(const void* from) {
  return as<Bytes>(_mm512_broadcast_i32x4(avx2::load16(from)));
}
THIMBLE_AVX512_INLINE Bytes shuffle(Bytes table, Bytes index) {
  return as<Bytes>(_mm512_shuffle_epi8(as<Ints>(table), as<Ints>(index)));
}
THIMBLE_AVX512_INLINE Bytes narrow_unsigned(const Words (&x)[4]) {
  return as<Bytes>(_mm512_packus_epi16(_mm512_packs_epi32(as<Ints>(x[0]), as<Ints>(x[1])),
                                       _mm512_packs_epi32(as<Ints>(x[2]), as<Ints>(x[3]))));
}
THIMBLE_AVX512_INLINE Bytes in_order(Bytes x) {
  const Words order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  return as<Bytes>(_mm512_permutexvar_epi32(as<Ints>(order), as<Ints>(x)));
}

THIMBLE_AVX512_INLINE Ints widen_pairs(Ints pairs) {
  return _mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}

THIMBLE_AVX512_INLINE Words sum_quad_squares(Bytes x) {
  return as<Words>(widen_pairs(_mm512_maddubs_epi16(as<Ints>(x), as<Ints>(x))));
}

THIMBLE_AVX512_INLINE StripBytes round_to_bytes(const float* strip, float gain) {
  const Ints shorts =
      _mm512_packs_epi32(_mm512_cvtps_epi32(load_floats(strip) * splat(gain)),
                         _mm512_cvtps_epi32(load_floats(strip + kWidth) * splat(gain)));
  const Bytes twice = in_order(as<Bytes>(_mm512_packs_epi16(shorts, shorts)));
  return {_mm512_castsi512_si256(as<Ints>(twice))};
}

}  // namespace thimble::core::avx512
