// The integer products on 128-bit vectors, as backends/vector/kernels.hpp takes them, and the
// reading of slabs that they share.
#pragma once

#include "backends/attend_job.hpp"
#include "backends/simd128/vectors.hpp"

namespace thimble::core::simd128 {

template <bool kDot>
struct Products {
  using Lookahead = NoLookahead;

  static void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out);
  static void score(const AttendJob& job, const Lanes* offsets, Lookahead& next);
  static void sum(const AttendJob& job, Lookahead& next, float* sums);
};

#if defined(THIMBLE_SIMD_HAS_I8MM)
// The same as with sdot, but a batch's tokens are multiplied two at a time.
struct PairedProducts : Products<true> {
  static void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out);
};
#endif

// One plane's bits of a quad of four lanes, moved to start at bit `to` of each byte.
THIMBLE_SIMD_INLINE Bytes read_field(const std::byte* quarter, PlaneField field, unsigned to = 0) {
  const auto line = load_vector<ShiftUnit>(quarter + field.offset);
  const ShiftUnit moved =
      field.shift >= to ? line >> (field.shift - to) : line << (to - field.shift);
  return as<Bytes>(moved) & splat_byte(field.mask << to);
}

// Levels for a single token, decoded as dot_lanes asks for them.
template <typename Decoder>
struct StreamedLevels {
  static constexpr size_t kCount = kVectorRegisters / kSlabQuads;

  THIMBLE_SIMD_INLINE Bytes operator()(size_t quarter, size_t quad) const {
    return Decoder::decode(first + quarter * sizeof(Bytes), quad);
  }

  const std::byte* first;
};

// Levels for many tokens or queries: as many quarters as fill half the registers.
template <typename Decoder>
struct HeldLevels {
  static constexpr size_t kCount = kVectorRegisters / 2 / kSlabQuads;

  THIMBLE_SIMD_INLINE explicit HeldLevels(const std::byte* first) {
#pragma GCC unroll 16
    for (size_t i = 0; i < kCount * kSlabQuads; ++i) {
      held[i] = Decoder::decode(first + i % kCount * sizeof(Bytes), i / kCount);
    }
  }
  THIMBLE_SIMD_INLINE Bytes operator()(size_t quarter, size_t quad) const {
    return held[quad * kCount + quarter];
  }

  Bytes held[kCount * kSlabQuads];
};

}  // namespace thimble::core::simd128
