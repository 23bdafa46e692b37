// Stands in for as much of <metal_stdlib> as the kernels use. As in Metal, a vector converts to
// another only by name, and nothing takes a double.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "codecs/half.hpp"
#include "tests/metal/threadgroup.hpp"

// NOLINTBEGIN(readability-identifier-naming): the names are Metal's.
#define M_LOG2E_F std::numbers::log2e_v<float>

namespace thimble::testing::msl {

using uchar = uint8_t;
using ushort = uint16_t;
using uint = uint32_t;

struct half {
  explicit half(float value) : bits(core::to_f16(value)) {}
  explicit operator float() const { return core::from_f16(bits); }
  uint16_t bits;
};

struct uint3 {
  uint x, y, z;
};
struct uchar4 {
  uchar x, y, z, w;
};
struct char4 {
  int8_t x, y, z, w;
};

struct alignas(8) float2 {
  float2() = default;
  explicit float2(float all) : x(all), y(all) {}
  float2(float a, float b) : x(a), y(b) {}
  float x, y;
};

inline float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float2 operator-(float2 a, float2 b) { return {a.x - b.x, a.y - b.y}; }
inline float2 operator*(float2 a, float2 b) { return {a.x * b.x, a.y * b.y}; }
inline float2 operator*(float2 a, float b) { return a * float2(b); }
inline float2 operator/(float2 a, float2 b) { return {a.x / b.x, a.y / b.y}; }

using Floats = float __attribute__((vector_size(16)));
using bool4 = int32_t __attribute__((vector_size(16)));

// It is one of the processor's vectors, for speed.
struct float4 {
  float4() = default;
  explicit float4(Floats from) : all(from) {}
  explicit float4(float each) : all{each, each, each, each} {}
  float4(float a, float b, float c, float d) : all{a, b, c, d} {}
  explicit float4(uchar4 v) : all(__builtin_convertvector(bool4{v.x, v.y, v.z, v.w}, Floats)) {}
  explicit float4(char4 v) : all(__builtin_convertvector(bool4{v.x, v.y, v.z, v.w}, Floats)) {}
  float operator[](int index) const { return all[index]; }
  Floats all;
};

inline float4 operator-(float4 a, float4 b) { return float4(a.all - b.all); }
inline float4 operator*(float4 a, float b) { return float4(a.all * b); }
inline bool4 operator==(float4 a, float4 b) { return a.all == b.all; }

template <typename To, typename From>
To as_type(From from) {
  return std::bit_cast<To>(from);
}

namespace metal {

inline uint min(uint a, uint b) { return a < b ? a : b; }
inline uint max(uint a, uint b) { return a < b ? b : a; }
inline float fmax(float a, float b) { return std::fmax(a, b); }
inline float fmin(float a, float b) { return std::fmin(a, b); }
inline float fabs(float x) { return std::fabs(x); }
inline float rint(float x) { return std::rint(x); }
inline float sqrt(float x) { return std::sqrt(x); }
inline float exp2(float x) { return std::exp2(x); }
inline bool isfinite(float x) { return std::isfinite(x); }
// These round twice, where a GPU rounds once.
inline float fma(float a, float b, float c) { return a * b + c; }
inline float4 fma(float4 a, float4 b, float4 c) { return float4(a.all * b.all + c.all); }
inline float dot(float2 a, float2 b) { return a.x * b.x + a.y * b.y; }
inline float dot(float4 a, float4 b) {
  const Floats products = a.all * b.all;
  return (products[0] + products[1]) + (products[2] + products[3]);
}
inline float4 select(float4 no, float4 yes, bool4 which) {
  return float4(which ? yes.all : no.all);
}

inline float2 simd_sum(float2 value, uint line = __builtin_LINE()) {
  return std::bit_cast<float2>(meet(Meeting::kSum, line, {value.x, value.y}));
}
inline float simd_sum(float value, uint line = __builtin_LINE()) {
  return meet(Meeting::kSum, line, {value})[0];
}
inline float simd_max(float value, uint line = __builtin_LINE()) {
  return meet(Meeting::kMax, line, {value})[0];
}
inline float2 simd_shuffle_xor(float2 value, ushort mask, uint line = __builtin_LINE()) {
  return std::bit_cast<float2>(meet(Meeting::kShuffleXor, line, {value.x, value.y}, mask));
}
inline float simd_shuffle_xor(float value, ushort mask, uint line = __builtin_LINE()) {
  return meet(Meeting::kShuffleXor, line, {value}, mask)[0];
}

enum class mem_flags : uint8_t { mem_threadgroup };
inline void threadgroup_barrier(mem_flags /*flags*/, uint line = __builtin_LINE()) {
  meet(Meeting::kBarrier, line);
}

struct atomic_uint {
  uint value;
};
enum memory_order : uint8_t { memory_order_relaxed };
inline void atomic_store_explicit(atomic_uint* to, uint value, memory_order /*order*/) {
  to->value = value;
}

}  // namespace metal
}  // namespace thimble::testing::msl
// NOLINTEND(readability-identifier-naming)
