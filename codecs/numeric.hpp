// The float operations that every CPU backend has to reproduce bit for bit.
//
// Each is a fixed sequence of IEEE additions, multiplications, divisions and square roots. libm is
// not used, because its results differ between platforms, and nor is fused multiply-add, which
// many small processors lack.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <span>

#include "codecs/exact_floats.hpp"

namespace thimble::core {

static_assert(std::endian::native == std::endian::little, "the formats are read in place");

// Names the definition of every result. Raise it whenever tests/runtime/golden_test.cpp changes,
// so that blocks computed under the old definition stop validating.
inline constexpr uint32_t kArithmeticId = 1;

// Smaller magnitudes are zeroed between operations. A product of three larger ones is still a
// normal number, so results do not depend on whether the processor flushes subnormals.
inline constexpr float kTiny = 0x1p-40F;

// Float reductions run in this many interleaved partial sums, which `sum_lanes` merges.
inline constexpr size_t kLanes = 8;
using Lanes = std::array<float, kLanes>;

template <typename T>
constexpr T ceil_div(T value, T divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <typename T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

// NaN passes through, to be reported by whoever checks the result.
inline float flush_tiny(float x) { return std::fabs(x) < kTiny ? 0.0F : x; }

inline bool is_finite(float x) { return (std::bit_cast<uint32_t>(x) & 0x7F800000U) != 0x7F800000U; }

// Adding this leaves the nearest integer, ties to even, in the low bits of the mantissa.
inline constexpr float kRoundingBias = 0x1.8p23F;

// For |x| < 2^22. Unlike a cast it is defined, though meaningless, for every other input.
inline int32_t round_to_int(float x) {
  return static_cast<int32_t>(std::bit_cast<uint32_t>(x + kRoundingBias) -
                              std::bit_cast<uint32_t>(kRoundingBias));
}

inline float sum_lanes(const Lanes& s) {
  return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}

// The length must be a multiple of kLanes.
inline float dot(std::span<const float> a, std::span<const float> b) {
  // Spelt as vectors, since GCC makes slow code of the plain loops.
  using Four = float __attribute__((vector_size(16)));
  const auto four = [](const float& first) {
    Four values;  // not by `load`, which forgets the alignment and may then call memcpy
    std::memcpy(&values, __builtin_assume_aligned(&first, alignof(float)), sizeof values);
    return values;
  };
  Four low{};
  Four high{};
  for (size_t i = 0; i < a.size(); i += kLanes) {
    low += four(a[i]) * four(b[i]);
    high += four(a[i + 4]) * four(b[i + 4]);
  }
  return sum_lanes({low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]});
}

// A Walsh-Hadamard transform of each `group` values, which is a power of two. It is not normalised:
// twice over, it multiplies by `group`.
inline void hadamard_groups(std::span<float> x, size_t group) {
  for (size_t stride = 1; stride < group; stride *= 2) {
    for (size_t start = 0; start < x.size(); start += 2 * stride) {
      for (size_t i = start; i < start + stride; ++i) {
        const float sum = x[i] + x[i + stride];
        x[i + stride] = x[i] - x[i + stride];
        x[i] = sum;
      }
    }
  }
}

// Compares bit patterns, so that a NaN is the largest value and cannot be lost.
inline float max_abs(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) {
    const int32_t magnitude = std::bit_cast<int32_t>(value) & 0x7FFFFFFF;
    largest = magnitude > largest ? magnitude : largest;
  }
  return std::bit_cast<float>(largest);
}

inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kExp2Limit = 39.0F;
// The minimax polynomial for 2^f over |f| <= 1/2 that is exact at 0; highest power first.
// NOLINTBEGIN(modernize-use-std-numbers): the linear term is near ln 2, but is not it.
inline constexpr std::array<float, 6> kExp2Series = {1.3264727e-3F, 9.6715131e-3F, 5.5507338e-2F,
                                                     2.4022242e-1F, 6.9314698e-1F, 1.0F};
// NOLINTEND(modernize-use-std-numbers)

// 2^x to a relative 3e-7. It is 0 below -kExp2Limit (and for NaN) and constant above +kExp2Limit.
inline float exp2(float x) {
  const float low = x > -kExp2Limit ? x : -kExp2Limit;
  const float clamped = low < kExp2Limit ? low : kExp2Limit;
  const float biased = clamped + kRoundingBias;
  const float fraction = clamped - (biased - kRoundingBias);
  float series = kExp2Series[0];
  for (size_t i = 1; i < kExp2Series.size(); ++i) series = series * fraction + kExp2Series[i];
  const uint32_t bits = std::bit_cast<uint32_t>(series) + (std::bit_cast<uint32_t>(biased) << 23U);
  return x > -kExp2Limit ? std::bit_cast<float>(bits) : 0.0F;
}

inline float sigmoid(float x) { return flush_tiny(1.0F / (1.0F + exp2(x * -kLog2E))); }

// log2(1 + 2^x), to an absolute 3e-7, from the series of atanh.
inline float softplus2(float x) {
  const float small = exp2(-std::fabs(x));
  const float ratio = small / (2.0F + small);
  float series = 0;
  for (int power = 13; power > 0; power -= 2)
    series = series * (ratio * ratio) + 1.0F / static_cast<float>(power);
  return (x < 0 ? 0.0F : x) + 2.0F * kLog2E * ratio * series;
}

struct CosSin {
  float cos;
  float sin;
};

// For |radians| < 2^30. Works in double so that the reduction holds at long contexts.
inline CosSin cos_sin(double radians) {
  constexpr double kQuarterTurn = 1.5707963267948966;
  const double quarters = (radians / kQuarterTurn + 0x1.8p52) - 0x1.8p52;
  const double x = radians - quarters * kQuarterTurn;
  constexpr std::array<double, 6> kCos = {-1.0 / 3628800, 1.0 / 40320, -1.0 / 720,
                                          1.0 / 24,       -1.0 / 2,    1.0};
  constexpr std::array<double, 6> kSin = {-1.0 / 39916800, 1.0 / 362880, -1.0 / 5040,
                                          1.0 / 120,       -1.0 / 6,     1.0};
  double even = 0;
  double odd = 0;
  for (size_t i = 0; i < kCos.size(); ++i) {
    even = even * (x * x) + kCos[i];
    odd = odd * (x * x) + kSin[i];
  }
  const float c = flush_tiny(static_cast<float>(even));
  const float s = flush_tiny(static_cast<float>(odd * x));
  switch (static_cast<uint32_t>(static_cast<int32_t>(quarters)) & 3U) {
    case 0: return {c, s};
    case 1: return {-s, c};
    case 2: return {-c, -s};
    default: return {s, -c};
  }
}

// SplitMix64: the generator behind rotations and sampling.
class Random {
 public:
  constexpr explicit Random(uint64_t seed = 0) : state_(seed) {}

  constexpr uint64_t next() {
    state_ += 0x9E3779B97F4A7C15U;
    uint64_t z = state_;
    z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27U)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31U);
  }

  // In [0, 1).
  constexpr double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }

 private:
  uint64_t state_;
};

}  // namespace thimble::core
