// Cuts codes out of a slab's planes, a word or a vector of words at a time.
#pragma once

#include "backends/micro/slab_products.hpp"

namespace thimble::core::micro {

inline constexpr uint32_t kEachByte = 0x01010101;

template <typename Word>
struct [[gnu::may_alias]] InMemory {
  Word word;
};

// Reads a word, half of one, or a vector of words. It is one access even where the compiler may
// make no unaligned one.
template <typename Word>
THIMBLE_MICRO_INLINE Word load_aligned(const void* from) {
  if constexpr (sizeof(Word) <= 4) {
    return static_cast<const InMemory<Word>*>(from)->word;
  } else {
    Word words;
    __builtin_memcpy(&words, __builtin_assume_aligned(from, 4), sizeof words);
    return words;
  }
}

// A hint that `value` is to be worked out before any later load. Compilers otherwise start all the
// loads of an unrolled loop first, and run out of registers.
template <typename Word>
THIMBLE_MICRO_INLINE void keep_order(Word& value) {
  __asm__ volatile("" : "+r"(value) : : "memory");
}

// The first or the second 16 terms of a slab whose codes are narrower than a byte.
template <unsigned kBits>
class HalfSlab {
 public:
  THIMBLE_MICRO_INLINE HalfSlab(const std::byte* slab, size_t half)
      : low_(slab + half * (kLowBits / 2) * kLineBytes),
        high_(slab + (kLowBits + half * (kHighBits / 2)) * kLineBytes),
        skipped_bits_(static_cast<unsigned>(half * kHalfQuads)) {}

  // Reads the lanes that a Word holds, from `lane` on. Each byte of quads[i] gets one code.
  template <typename Word>
  THIMBLE_MICRO_INLINE void read(size_t lane, Word (&quads)[kHalfQuads]) const {
#pragma GCC unroll 4
    for (unsigned quad = 0; quad < kHalfQuads; ++quad) {
      quads[quad] = field<Word, kLowBits, 0>(low_ + 4 * lane, quad);
      if constexpr (kHighBits > 0) {
        quads[quad] |= field<Word, kHighBits, kLowBits>(high_ + 4 * lane, quad);
      }
    }
  }

 private:
  static constexpr unsigned kLowBits = low_plane_bits(kBits);
  static constexpr unsigned kHighBits = kBits - kLowBits;

  // One quad of a plane of kWidth bits, moved to bit kPlace of each byte.
  template <typename Word, unsigned kWidth, unsigned kPlace>
  THIMBLE_MICRO_INLINE Word field(const std::byte* plane, unsigned quad) const {
    Word word = load_aligned<Word>(plane + quad * kWidth / 8 * kLineBytes);
    if constexpr (kWidth == 1) word >>= skipped_bits_;
    const unsigned bit = quad * kWidth % 8;
    const Word moved = bit > kPlace ? word >> (bit - kPlace) : word << (kPlace - bit);
    return moved & (((1U << kWidth) - 1) << kPlace) * kEachByte;
  }

  const std::byte* low_;
  const std::byte* high_;
  unsigned skipped_bits_;  // in a plane of one bit, whose one line has both halves
};

// Calls `visit` with a width of at most kWidestTable as a constant.
template <typename Visit>
THIMBLE_MICRO_INLINE void visit_table_width(unsigned bits, Visit visit) {
  static_assert(kWidestTable == kWidestBand);
  visit_band_width(bits, visit);
}

// The levels of one lane at the same term of a half's four quads. Each word is a pair, in the form
// that portable.hpp or dsp.hpp gives it.
struct TwoPairs {
  uint32_t first, second;
};

// The type with row scales of this width.
constexpr WeightType row_type(unsigned bits) {
  return static_cast<WeightType>(static_cast<unsigned>(WeightType::kRow3) - 3 + bits);
}

}  // namespace thimble::core::micro
