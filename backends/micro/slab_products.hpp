// The products of one slab, which is all that the variants of this backend differ in. helium.cpp
// defines them for Helium, and words.cpp for the DSP extension and in portable C++.
//
// One vector of factors is multiplied by the codes where they lie. Several vectors, the tokens of a
// batch or the queries of a head, share one decoding of the slab to bytes. Helium's SlabProducts
// decodes narrow codes even for one, which costs it little.
//
// Slabs, factors and scales are all aligned to four bytes, and nothing here needs more.
#pragma once

#include "backends/micro/micro.hpp"

// For the small parts of an inner loop, which -Os would leave as calls.
#define THIMBLE_MICRO_INLINE [[gnu::always_inline]] inline

namespace thimble::core::micro {

using scalar::clear;
using scalar::SlabSums;

inline constexpr unsigned kWidestTable = 6;
inline constexpr size_t kHalfQuads = kSlabQuads / 2;
inline constexpr size_t kHalfTerms = kSlabTerms / 2;

// How a slab's codes become levels. Those of 8 bits are their own.
struct Code {
  unsigned bits = 0;
  std::array<int8_t, 1U << kWidestTable> levels{};

  template <typename ToLevel>
  static constexpr Code make(unsigned bits, ToLevel to_level) {
    Code code{bits};
    for (unsigned i = 0; bits <= kWidestTable && i < 1U << bits; ++i) {
      code.levels[i] = static_cast<int8_t>(to_level(i));
    }
    return code;
  }
};

class SlabProducts {
 public:
  // `vectors` is how many it will be multiplied by. It decides only the speed.
  SlabProducts(const std::byte* slab, const Code& code, size_t vectors);

  // Sets each lane's product with 32 factors.
  void multiply(const int8_t* factors, SlabSums& dots) const;
  // Adds each lane's product of its first or second 16 terms with 16 factors.
  void add_half(size_t half, const int8_t* factors, SlabSums& dots) const;

 private:
  const std::byte* slab_;
  [[maybe_unused]] const Code& code_;  // Helium needs it only to decode
  bool is_decoded_;
  alignas(16) std::array<std::byte, slab_bytes(8)> decoded_;  // in an order of the variant's own
};

// SlabProducts::multiply for weights with row scales, which is most of the work of generating text.
// It has larger tables, and for up to kMostRowTokens it beats a shared decoding.
void multiply_rows(WeightType type, const std::byte* slab, const int8_t* factors, SlabSums& dots);
inline constexpr size_t kMostRowTokens = 2;

// sums[lane] += dots[lane] * unit, for 16 lanes.
void add_scaled(const SlabSums& dots, float unit, float* sums);
// sums[lane] += dots[lane] * (scales[lane] * unit).
void add_scaled(const SlabSums& dots, const float* scales, float unit, float* sums);
// Converts 16 halves.
void read_halves(const std::byte* halves, float* values);

}  // namespace thimble::core::micro
