// turboquant::Rotation, forwards and backwards.
#pragma once

#include "backends/vector/numeric.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

THIMBLE_VECTOR_INLINE Floats load_flipped(const float* values, const int8_t* signs, size_t at) {
  const Floats x = load_floats(values + at);
  return signs == nullptr ? x : x * to_floats(load_signed_bytes(signs + at));
}

// Flips the signs, unless they are null, and then makes a Walsh-Hadamard transform. The short
// strides are done in registers, and the long ones in memory.
THIMBLE_VECTOR_INLINE void flip_and_transform(std::span<float> x, const int8_t* signs) {
  constexpr size_t kVectors = std::min<size_t>(8, 64 / kWidth);
  for (size_t first = 0; first < x.size(); first += kVectors * kWidth) {
    Floats held[kVectors];
#pragma GCC unroll 8
    for (size_t i = 0; i < kVectors; ++i) {
      held[i] = hadamard_lanes(load_flipped(x.data(), signs, first + i * kWidth));
    }
#pragma GCC unroll 4
    for (size_t stride = 1; stride < kVectors; stride *= 2) {
#pragma GCC unroll 8
      for (size_t i = 0; i < kVectors; ++i) {
        if ((i & stride) != 0) continue;
        const Floats sum = held[i] + held[i + stride];
        held[i + stride] = held[i] - held[i + stride];
        held[i] = sum;
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < kVectors; ++i) store_floats(&x[first + i * kWidth], held[i]);
  }
  for (size_t stride = kVectors * kWidth; stride < x.size(); stride *= 2) {
    for (size_t first = 0; first < x.size(); first += 2 * stride) {
#pragma GCC unroll 4
      for (size_t i = first; i < first + stride; i += kWidth) {
        const Floats low = load_floats(&x[i]);
        const Floats high = load_floats(&x[i + stride]);
        store_floats(&x[i], low + high);
        store_floats(&x[i + stride], low - high);
      }
    }
  }
}

THIMBLE_VECTOR inline void rotate(const turboquant::Rotation& rotation, bool inverse,
                                  std::span<float> vector) {
  static_assert(turboquant::Rotation::kRounds == 2);
  // Backwards, each round's flip comes after its transform. So the first round's comes last.
  const int8_t* outer_signs = rotation.signs(0).data();
  for (const int8_t* signs : {inverse ? nullptr : outer_signs, rotation.signs(1).data()}) {
    flip_and_transform(vector, signs);
  }
  const int8_t* last_signs = inverse ? outer_signs : nullptr;
  const Floats factor = splat(1.0F / static_cast<float>(vector.size()));
#pragma GCC unroll 4
  for (size_t i = 0; i < vector.size(); i += kWidth) {
    store_floats(&vector[i], flush(load_flipped(vector.data(), last_signs, i) * factor));
  }
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
