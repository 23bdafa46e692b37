// The one product that f16 weights, keys and values share: lanes of halves, times a factor for each
// term, summed over the terms in order.
#pragma once

#include "backends/vector/numeric.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

// kSlabTerms terms of kVectors vectors of halves.
template <size_t kVectors>
class HalfSlab {
 public:
  static constexpr size_t kTermBytes = kVectors * kWidth * sizeof(uint16_t);

  // Where a conversion takes many instructions, all are made here, once for any number of products.
  THIMBLE_VECTOR_INLINE HalfSlab(const std::byte* first, size_t stride)
      : first_(first), stride_(stride) {
    if constexpr (!kConvertsF16) {
      for (size_t i = 0; i < kSlabTerms * kVectors; ++i) {
        converted_[i] = convert(i / kVectors, i % kVectors);
      }
    }
  }

  // Adds the terms [begin, end) to kRows rows of sums, each with its own factors. With `upcoming`,
  // as many bytes are prefetched from there as are read here.
  template <bool kPrefetches, size_t kRows>
  THIMBLE_VECTOR_INLINE void add_products(size_t begin, size_t end,
                                          const float* const (&factors)[kRows],
                                          Floats (&sums)[kRows][kVectors],
                                          const std::byte* upcoming = nullptr) const {
#pragma GCC unroll 4
    for (size_t term = begin; term < end; ++term) {
      if constexpr (kPrefetches) prefetch(upcoming, term * kTermBytes, kTermBytes);
#pragma GCC unroll 2
      for (size_t first = 0; first < kVectors; first += kAtOnce) {
        Floats values[kAtOnce];
#pragma GCC unroll 2
        for (size_t i = 0; i < kAtOnce; ++i) values[i] = read(term, first + i);
#pragma GCC unroll 8
        for (size_t row = 0; row < kRows; ++row) {
          const Floats factor = splat(factors[row][term]);
#pragma GCC unroll 2
          for (size_t i = 0; i < kAtOnce; ++i) sums[row][first + i] += values[i] * factor;
        }
      }
    }
  }

 private:
  // So many vectors share each broadcast of a factor, and still leave registers for the sums.
  static constexpr size_t kAtOnce = std::min<size_t>(2, kVectors);

  [[nodiscard]] THIMBLE_VECTOR_INLINE Floats read(size_t term, size_t vector) const {
    return kConvertsF16 ? convert(term, vector) : converted_[term * kVectors + vector];
  }
  [[nodiscard]] THIMBLE_VECTOR_INLINE Floats convert(size_t term, size_t vector) const {
    return load_f16(first_ + term * stride_ + vector * kWidth * sizeof(uint16_t));
  }

  const std::byte* first_;
  size_t stride_;  // bytes from one term to the next
  Floats converted_[kConvertsF16 ? 1 : kSlabTerms * kVectors];
};

}  // namespace thimble::core::THIMBLE_VECTOR_SET
