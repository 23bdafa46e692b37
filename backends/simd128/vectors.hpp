// The vector layer on 128 bits. backends/vector/kernels.hpp lists its operations.
#pragma once

#include "codecs/half.hpp"

#if defined(__x86_64__)
#include "backends/ssse3/operations.hpp"
#else
#include "backends/neon/operations.hpp"
#endif

namespace thimble::core::simd128 {

// ---- Lane by lane ----

THIMBLE_SIMD_INLINE Floats splat(float x) {
  return as<Floats>(splat_word(std::bit_cast<int32_t>(x)));
}
THIMBLE_SIMD_INLINE Words less(Floats a, Floats b) { return a < b; }
THIMBLE_SIMD_INLINE Floats keep_where(Words mask, Floats x) {
  return as<Floats>(as<Words>(x) & mask);
}
THIMBLE_SIMD_INLINE Floats clear_where(Words mask, Floats x) { return keep_where(~mask, x); }
THIMBLE_SIMD_INLINE Floats select(Words mask, Floats if_set, Floats if_clear) {
  return as<Floats>((as<Words>(if_set) & mask) | (as<Words>(if_clear) & ~mask));
}
THIMBLE_SIMD_INLINE Floats larger(Floats a, Floats b) { return select(a > b, a, b); }
THIMBLE_SIMD_INLINE Floats smaller(Floats a, Floats b) { return select(a < b, a, b); }

// ---- Loads, stores and hints ----

THIMBLE_SIMD_INLINE Floats load_floats(const float* from) { return load_vector<Floats>(from); }
THIMBLE_SIMD_INLINE void store_floats(float* to, Floats x) { store_vector(to, x); }

THIMBLE_SIMD_INLINE std::array<float, kWidth> lanes_of(Floats x) {
  std::array<float, kWidth> lanes;
  store_vector(lanes.data(), x);
  return lanes;
}

THIMBLE_SIMD_INLINE Floats gather(std::span<const float> from, const uint8_t* at) {
  const std::array<float, kWidth> lanes = {from[at[0]], from[at[1]], from[at[2]], from[at[3]]};
  return load_floats(lanes.data());
}

THIMBLE_SIMD_INLINE Words load_signed_bytes(const void* from) {
  const Bytes each_four_times = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
  const Words four = splat_word(load<int32_t>(static_cast<const std::byte*>(from)));
  return as<Words>(look_up(as<Bytes>(four), each_four_times)) >> 24;
}

// The first or the last four of eight shorts, as the tops of words.
THIMBLE_SIMD_INLINE Words first_as_tops(UnsignedShorts x) {
  return as<Words>(__builtin_shufflevector(UnsignedShorts{}, x, 0, 8, 1, 9, 2, 10, 3, 11));
}
THIMBLE_SIMD_INLINE Words last_as_tops(UnsignedShorts x) {
  return as<Words>(__builtin_shufflevector(UnsignedShorts{}, x, 4, 12, 5, 13, 6, 14, 7, 15));
}

THIMBLE_SIMD_INLINE Floats load_bf16(const std::byte* from) {
  using Longs = uint64_t __attribute__((vector_size(16)));
  return as<Floats>(first_as_tops(as<UnsignedShorts>(Longs{load<uint64_t>(from), 0})));
}

#if defined(THIMBLE_SIMD_CONVERTS_F16)
inline constexpr bool kConvertsF16 = true;
#else
inline constexpr bool kConvertsF16 = false;

// As from_f16, for halves in the tops of words, and with no subnormal float on the way. `twice` is
// double a normal half, and a subnormal one plus 2^-14.
THIMBLE_SIMD_INLINE Floats convert_f16(Words tops) {
  const Words magnitude = (tops & 0x7FFFFFFF) >> 3;
  const auto twice = as<Floats>(magnitude + (113 << 23));
  const Floats value = select(magnitude < (1 << 23), twice - splat(0x1p-14F), twice * splat(0.5F));
  const Words not_finite = (magnitude >= (31 << 23)) & 0x7F800000;
  return as<Floats>(as<Words>(value) | not_finite | (tops & INT32_MIN));
}

THIMBLE_SIMD_INLINE Floats load_f16(const std::byte* from) {
  return convert_f16(as<Words>(load_bf16(from)));
}
THIMBLE_SIMD_INLINE void load_f16(const std::byte* from, Floats* two) {
  const auto halves = load_vector<UnsignedShorts>(from);
  two[0] = convert_f16(first_as_tops(halves));
  two[1] = convert_f16(last_as_tops(halves));
}
#endif

// Sixteen halves.
THIMBLE_SIMD_INLINE void load_f16_line(const std::byte* from, Floats (&four)[kQuarters]) {
  load_f16(from, four);
  load_f16(from + 16, four + 2);
}

THIMBLE_SIMD_INLINE void store_f16(uint16_t* to, Floats x) {
  for (const float lane : lanes_of(x)) *to++ = to_f16(lane);
}

// How far ahead to prefetch a plain stream of weights.
constexpr size_t stream_ahead(size_t /*strip_bytes*/) { return 1024; }

// In-order cores stall on a miss. The address need not be valid, so it is formed as an integer.
THIMBLE_SIMD_INLINE void prefetch(const std::byte* base, size_t ahead, size_t bytes) {
  const uintptr_t first = std::bit_cast<uintptr_t>(base) + ahead;
#pragma GCC unroll 16
  for (size_t offset = 0; offset < bytes; offset += kLineBytes) {
    __builtin_prefetch(std::bit_cast<const void*>(first + offset));
  }
}

THIMBLE_SIMD_INLINE void keep_order(Floats& /*x*/) {}

// ---- Across lanes ----

THIMBLE_SIMD_INLINE float largest_lane(Floats x) { return std::ranges::max(lanes_of(x)); }
THIMBLE_SIMD_INLINE int32_t sum_words(Words x) { return (x[0] + x[1]) + (x[2] + x[3]); }

// The larger of each two neighbours: first those of `a`, and then those of `b`.
THIMBLE_SIMD_INLINE Words larger_neighbours(Words a, Words b) {
  const Words even = __builtin_shufflevector(a, b, 0, 2, 4, 6);
  const Words odd = __builtin_shufflevector(a, b, 1, 3, 5, 7);
  return even > odd ? even : odd;
}

THIMBLE_SIMD_INLINE void largest_of_each(const Words (&x)[kLanes], float* out) {
#pragma GCC unroll 2
  for (size_t i = 0; i < kLanes; i += kWidth) {
    store_vector(out + i, larger_neighbours(larger_neighbours(x[i], x[i + 1]),
                                            larger_neighbours(x[i + 2], x[i + 3])));
  }
}

struct LaneSums {
  Floats low;
  Floats high;

  template <size_t kCount>
  THIMBLE_SIMD_INLINE void add(const Floats (&x)[kCount]) {
    static_assert(kCount % 2 == 0);
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; i += 2) {
      low += x[i];
      high += x[i + 1];
    }
  }
  THIMBLE_SIMD_INLINE void add_products(const float* a, const float* b) {
    low += load_floats(a) * load_floats(b);
    high += load_floats(a + kWidth) * load_floats(b + kWidth);
  }
  THIMBLE_SIMD_INLINE void add_weighted(const LaneSums& other, float weight) {
    low += splat(weight) * other.low;
    high += splat(weight) * other.high;
  }
  // As sum_lanes.
  [[nodiscard]] THIMBLE_SIMD_INLINE float total() const {
    const std::array<float, kWidth> s = lanes_of(low + high);
    return (s[0] + s[2]) + (s[1] + s[3]);
  }
};

THIMBLE_SIMD_INLINE void total_each(const LaneSums (&sums)[kLanes], float* out) {
#pragma GCC unroll 8
  for (size_t i = 0; i < kLanes; ++i) out[i] = sums[i].total();
}

// Adding a negated value is the same as subtracting it.
THIMBLE_SIMD_INLINE Floats hadamard_lanes(Floats x) {
  auto bits = as<Words>(x);
  x = as<Floats>(__builtin_shufflevector(bits, bits, 1, 0, 3, 2)) +
      as<Floats>(bits ^ Words{0, INT32_MIN, 0, INT32_MIN});
  bits = as<Words>(x);
  return as<Floats>(__builtin_shufflevector(bits, bits, 2, 3, 0, 1)) +
         as<Floats>(bits ^ Words{0, 0, INT32_MIN, INT32_MIN});
}

// ---- Bytes ----

THIMBLE_SIMD_INLINE Bytes repeat16(const void* from) { return load_vector<Bytes>(from); }
THIMBLE_SIMD_INLINE Bytes shuffle(Bytes table, Bytes index) { return look_up(table, index); }
THIMBLE_SIMD_INLINE Bytes in_order(Bytes x) { return x; }

struct StripBytes {
  Bytes halves[2];

  THIMBLE_SIMD_INLINE void store(void* to) const {
    store_vector(to, halves[0]);
    store_vector(static_cast<int8_t*>(to) + kVectorBytes, halves[1]);
  }
  [[nodiscard]] THIMBLE_SIMD_INLINE std::array<int32_t, 2> sum_halves() const {
    return {sum_words(sum_quads(halves[0])), sum_words(sum_quads(halves[1]))};
  }
};

// It rounds as round_to_int does, since 32-bit NEON can only truncate.
THIMBLE_SIMD_INLINE Bytes round_sixteen(const float* values, float gain) {
  Words rounded[4];
#pragma GCC unroll 4
  for (size_t i = 0; i < 4; ++i) {
    const Floats biased = load_floats(values + i * kWidth) * splat(gain) + splat(kRoundingBias);
    rounded[i] = as<Words>(as<UnsignedWords>(biased) - std::bit_cast<unsigned>(kRoundingBias));
  }
  return narrow(rounded);
}
THIMBLE_SIMD_INLINE StripBytes round_to_bytes(const float* strip, float gain) {
  return {{round_sixteen(strip, gain), round_sixteen(strip + 16, gain)}};
}

}  // namespace thimble::core::simd128
