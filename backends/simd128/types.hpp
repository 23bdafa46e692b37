// What backends/neon and backends/ssse3 start from. Each has an operations.hpp that defines:
//
//   kName                         of the backend
//   Floats, to_floats, truncate   four floats with + - * / < >, and their conversions
//   load_f16                      four halves or eight, if THIMBLE_SIMD_CONVERTS_F16 is defined
//   kVectorRegisters              how many there are
//   ShiftUnit                     the narrowest unsigned elements that can be shifted
//   look_up, narrow, narrow_unsigned, negate_where, sum_quads, sum_quad_squares
//   dot_lanes, kPrefersUnsignedLevels
#pragma once

#include "backends/simd128/simd128.hpp"

#define THIMBLE_SIMD_INLINE THIMBLE_SIMD inline __attribute__((always_inline))
#define THIMBLE_VECTOR_SET simd128
#define THIMBLE_VECTOR THIMBLE_SIMD
#define THIMBLE_VECTOR_INLINE THIMBLE_SIMD_INLINE

namespace thimble::core::simd128 {
inline constexpr size_t kVectorBytes = 16;
}

#include "backends/vector/types.hpp"

namespace thimble::core::simd128 {

using UnsignedShorts = uint16_t __attribute__((vector_size(16)));

// A vector holds a quarter of a slab's lanes.
inline constexpr size_t kQuarters = kSlabLanes / kWidth;

THIMBLE_SIMD_INLINE Words splat_word(int32_t x) { return Words{x, x, x, x}; }
THIMBLE_SIMD_INLINE Bytes splat_byte(unsigned x) {
  return as<Bytes>(UnsignedBytes{} + static_cast<uint8_t>(x));
}

// The ranges of the operands of dot_lanes, which say how long sums may stay in 16 bits.
struct Bounds {
  int lowest_level;
  int highest_level;
  int lowest_factor;
  int highest_factor;

  [[nodiscard]] constexpr Bounds raised_by(int bias) const {
    return {lowest_level + bias, highest_level + bias, lowest_factor, highest_factor};
  }
  // How many products an int16 can hold; a power of two.
  [[nodiscard]] constexpr size_t products_in_short() const {
    const int largest = std::max(-lowest_level, highest_level) * highest_factor;
    return std::bit_floor(static_cast<size_t>(32767 / largest));
  }
};

}  // namespace thimble::core::simd128
