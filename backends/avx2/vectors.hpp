// The vector layer on AVX2. backends/vector/kernels.hpp lists its operations.
#pragma once

#include <immintrin.h>

#include "backends/avx2/avx2.hpp"

#define THIMBLE_AVX2_INLINE THIMBLE_AVX2 inline __attribute__((always_inline))
#define THIMBLE_VECTOR_SET avx2
#define THIMBLE_VECTOR THIMBLE_AVX2
#define THIMBLE_VECTOR_INLINE THIMBLE_AVX2_INLINE

namespace thimble::core::avx2 {
inline constexpr size_t kVectorBytes = 32;
}

#include "backends/vector/types.hpp"

namespace thimble::core::avx2 {

using Floats = __m256;
using Ints = __m256i;  // as the intrinsics take Words and Bytes

inline constexpr size_t kVectorRegisters = 16;
inline constexpr bool kConvertsF16 = true;

// ---- Loads, stores and hints ----

THIMBLE_AVX2_INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
THIMBLE_AVX2_INLINE Floats load_floats(const float* from) { return _mm256_loadu_ps(from); }
THIMBLE_AVX2_INLINE void store_floats(float* to, Floats x) { _mm256_storeu_ps(to, x); }
THIMBLE_AVX2_INLINE Ints load32(const void* from) {
  return _mm256_loadu_si256(static_cast<const Ints*>(from));
}
THIMBLE_AVX2_INLINE void store32(void* to, Ints x) {
  _mm256_storeu_si256(static_cast<Ints*>(to), x);
}
THIMBLE_AVX2_INLINE __m128i load16(const void* from) {
  return _mm_loadu_si128(static_cast<const __m128i*>(from));
}
THIMBLE_AVX2_INLINE Ints load_table(const void* sixteen_bytes) {
  return _mm256_broadcastsi128_si256(load16(sixteen_bytes));
}
THIMBLE_AVX2_INLINE Floats load_f16(const std::byte* from) { return _mm256_cvtph_ps(load16(from)); }
THIMBLE_AVX2_INLINE Floats load_bf16(const std::byte* from) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(load16(from)), 16));
}
THIMBLE_AVX2_INLINE void store_f16(uint16_t* to, Floats x) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
THIMBLE_AVX2_INLINE Words load_signed_bytes(const void* from) {
  const auto eight = load<int64_t>(static_cast<const std::byte*>(from));
  return as<Words>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(eight)));
}

// The gather instruction is slow on many processors.
THIMBLE_AVX2_INLINE Floats gather(std::span<const float> from, const uint8_t* at) {
  return _mm256_setr_ps(from[at[0]], from[at[1]], from[at[2]], from[at[3]], from[at[4]],
                        from[at[5]], from[at[6]], from[at[7]]);
}

// How far ahead to prefetch a plain stream of weights, in strips of this size. Intel's servers gain
// from every further line. But from 2 to 4 KiB ahead it gets in the way of Zen 4's own prefetcher,
// and costs a third of the bandwidth there.
constexpr size_t stream_ahead(size_t strip_bytes) { return 1920 - strip_bytes; }

// The address need not be valid, so it is not formed as a pointer into the buffer.
template <int kLocality = 2>
THIMBLE_AVX2_INLINE void prefetch(const std::byte* base, size_t ahead, size_t bytes) {
#pragma GCC unroll 16
  for (size_t offset = 0; offset < bytes; offset += kLineBytes) {
    __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<uintptr_t>(base) + ahead + offset),
                       0, kLocality);
  }
}

// Makes the compiler work a value out here, and not earlier or later.
template <typename Vector>
THIMBLE_AVX2_INLINE void keep_order(Vector& x) {
  __asm__ volatile("" : "+x"(x));
}

// ---- Lane by lane ----

THIMBLE_AVX2_INLINE Floats to_floats(Words x) { return _mm256_cvtepi32_ps(as<Ints>(x)); }
THIMBLE_AVX2_INLINE Words truncate(Floats x) { return as<Words>(_mm256_cvttps_epi32(x)); }
THIMBLE_AVX2_INLINE Floats less(Floats a, Floats b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
THIMBLE_AVX2_INLINE Floats keep_where(Floats mask, Floats x) { return _mm256_and_ps(mask, x); }
THIMBLE_AVX2_INLINE Floats clear_where(Floats mask, Floats x) { return _mm256_andnot_ps(mask, x); }
THIMBLE_AVX2_INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
THIMBLE_AVX2_INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }

// ---- Across lanes ----

THIMBLE_AVX2_INLINE float largest_lane(Floats x) {
  __m128 part = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
  part = _mm_max_ps(part, _mm_movehl_ps(part, part));
  return _mm_cvtss_f32(_mm_max_ss(part, _mm_movehdup_ps(part)));
}

THIMBLE_AVX2_INLINE int32_t sum_words(Words words) {
  const auto x = as<Ints>(words);
  __m128i part = _mm_add_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
  part = _mm_add_epi32(part, _mm_shuffle_epi32(part, 0x4E));
  return _mm_cvtsi128_si32(_mm_add_epi32(part, _mm_shuffle_epi32(part, 0xB1)));
}

THIMBLE_AVX2_INLINE void largest_of_each(const Words (&x)[kLanes], float* out) {
  Ints pairs[4];
#pragma GCC unroll 4
  for (size_t i = 0; i < 4; ++i) {
    const auto even = as<Ints>(x[2 * i]);
    const auto odd = as<Ints>(x[2 * i + 1]);
    pairs[i] = _mm256_max_epi32(_mm256_unpacklo_epi32(even, odd), _mm256_unpackhi_epi32(even, odd));
  }
  const Ints low = _mm256_max_epi32(_mm256_unpacklo_epi64(pairs[0], pairs[1]),
                                    _mm256_unpackhi_epi64(pairs[0], pairs[1]));
  const Ints high = _mm256_max_epi32(_mm256_unpacklo_epi64(pairs[2], pairs[3]),
                                     _mm256_unpackhi_epi64(pairs[2], pairs[3]));
  store32(out, _mm256_max_epi32(_mm256_permute2x128_si256(low, high, 0x20),
                                _mm256_permute2x128_si256(low, high, 0x31)));
}

struct LaneSums {
  Floats lanes;

  template <size_t kCount>
  THIMBLE_AVX2_INLINE void add(const Floats (&x)[kCount]) {
#pragma GCC unroll 4
    for (const Floats each : x) lanes += each;
  }
  THIMBLE_AVX2_INLINE void add_products(const float* a, const float* b) {
    lanes += load_floats(a) * load_floats(b);
  }
  THIMBLE_AVX2_INLINE void add_weighted(const LaneSums& other, float weight) {
    lanes += splat(weight) * other.lanes;
  }
  // As sum_lanes.
  [[nodiscard]] THIMBLE_AVX2_INLINE float total() const {
    const __m128 four = _mm256_castps256_ps128(lanes) + _mm256_extractf128_ps(lanes, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }
};

template <typename Sums>
THIMBLE_AVX2_INLINE void total_each(const Sums (&sums)[kLanes], float* out) {
  Floats fours[4];
#pragma GCC unroll 4
  for (size_t i = 0; i < 4; ++i) {
    fours[i] = _mm256_permute2f128_ps(sums[i].lanes, sums[i + 4].lanes, 0x20) +
               _mm256_permute2f128_ps(sums[i].lanes, sums[i + 4].lanes, 0x31);
  }
  const Floats low =
      _mm256_shuffle_ps(fours[0], fours[1], 0x44) + _mm256_shuffle_ps(fours[0], fours[1], 0xEE);
  const Floats high =
      _mm256_shuffle_ps(fours[2], fours[3], 0x44) + _mm256_shuffle_ps(fours[2], fours[3], 0xEE);
  store_floats(out, _mm256_shuffle_ps(low, high, 0x88) + _mm256_shuffle_ps(low, high, 0xDD));
}

// Adding a negated value is the same as subtracting it.
THIMBLE_AVX2_INLINE Floats hadamard_lanes(Floats x) {
  x = _mm256_permute_ps(x, 0xB1) + x * _mm256_setr_ps(1, -1, 1, -1, 1, -1, 1, -1);
  x = _mm256_permute_ps(x, 0x4E) + x * _mm256_setr_ps(1, 1, -1, -1, 1, 1, -1, -1);
  return _mm256_permute2f128_ps(x, x, 1) + x * _mm256_setr_ps(1, 1, 1, 1, -1, -1, -1, -1);
}

// ---- Bytes ----

THIMBLE_AVX2_INLINE Bytes repeat16(const void* from) { return as<Bytes>(load_table(from)); }
THIMBLE_AVX2_INLINE Bytes shuffle(Bytes table, Bytes index) {
  return as<Bytes>(_mm256_shuffle_epi8(as<Ints>(table), as<Ints>(index)));
}
THIMBLE_AVX2_INLINE Bytes narrow_unsigned(const Words (&x)[4]) {
  return as<Bytes>(_mm256_packus_epi16(_mm256_packs_epi32(as<Ints>(x[0]), as<Ints>(x[1])),
                                       _mm256_packs_epi32(as<Ints>(x[2]), as<Ints>(x[3]))));
}
THIMBLE_AVX2_INLINE Bytes in_order(Bytes x) {
  return as<Bytes>(
      _mm256_permutevar8x32_epi32(as<Ints>(x), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

THIMBLE_AVX2_INLINE Ints widen_pairs(Ints pairs) {
  return _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

THIMBLE_AVX2_INLINE Words sum_quad_squares(Bytes x) {
  return as<Words>(widen_pairs(_mm256_maddubs_epi16(as<Ints>(x), as<Ints>(x))));
}

struct StripBytes {
  Ints bytes;

  THIMBLE_AVX2_INLINE void store(void* to) const { store32(to, bytes); }
  // The instruction adds unsigned bytes, so each is raised by 128 first.
  [[nodiscard]] THIMBLE_AVX2_INLINE std::array<int32_t, 2> sum_halves() const {
    const Ints eighths = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), Ints{});
    const Ints halves = eighths + _mm256_shuffle_epi32(eighths, 0x4E);
    return {_mm256_extract_epi32(halves, 0) - 16 * 128, _mm256_extract_epi32(halves, 4) - 16 * 128};
  }
};

THIMBLE_AVX2_INLINE StripBytes round_to_bytes(const float* strip, float gain) {
  Ints words[4];
#pragma GCC unroll 4
  for (size_t i = 0; i < 4; ++i) {
    words[i] = _mm256_cvtps_epi32(load_floats(strip + i * kWidth) * splat(gain));
  }
  const Ints bytes = _mm256_packs_epi16(_mm256_packs_epi32(words[0], words[1]),
                                        _mm256_packs_epi32(words[2], words[3]));
  return {as<Ints>(in_order(as<Bytes>(bytes)))};
}

}  // namespace thimble::core::avx2
