// The decoding of a slab's lines, and integer products with them.
#pragma once

#include "backends/avx512/vectors.hpp"

namespace thimble::core::avx512 {

// The ternary logic that takes the first operand where the third has a 1, and else the second.
inline constexpr int kThirdChooses = 0xE4;

THIMBLE_AVX512_INLINE Ints splat_quad(const void* four_bytes) {
  return _mm512_set1_epi32(load<int32_t>(static_cast<const std::byte*>(four_bytes)));
}
THIMBLE_AVX512_INLINE Ints splat_byte(unsigned value) {
  return _mm512_set1_epi8(static_cast<char>(value));
}

// The instructions of VNNI and VBMI are in assembly, so that the same function can be compiled with
// and without them.
THIMBLE_AVX512_INLINE void add_quad_products(Ints& sums, Ints unsigned_bytes, Ints signed_bytes) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
}

// Adds the products of several quads. Without VNNI they must together stay within an int16.
template <bool kVnni, size_t kQuads>
THIMBLE_AVX512_INLINE void add_products(Ints& sums, const Ints (&unsigned_bytes)[kQuads],
                                        const Ints (&signed_bytes)[kQuads]) {
  Ints pairs{};
#pragma GCC unroll 8
  for (size_t i = 0; i < kQuads; ++i) {
    if constexpr (kVnni) {
      add_quad_products(sums, unsigned_bytes[i], signed_bytes[i]);
    } else {
      pairs = _mm512_add_epi16(pairs, _mm512_maddubs_epi16(unsigned_bytes[i], signed_bytes[i]));
    }
  }
  if constexpr (!kVnni) {
    sums = _mm512_add_epi32(sums, widen_pairs(pairs));
    __asm__ volatile("" : "+v"(sums));  // or the compiler forms all the products first, and spills
  }
}

// One plane's bits of a quad, moved to start at bit `to` of each byte. The other bits are not
// cleared.
THIMBLE_AVX512_INLINE Ints move_field(const std::byte* slab, PlaneField field, unsigned to) {
  const Ints line = load_line(slab + field.offset);
  if (field.shift == to) return line;
  return field.shift > to ? _mm512_srli_epi32(line, field.shift - to)
                          : _mm512_slli_epi32(line, to - field.shift);
}

// A quad's codes in the low kBits of each byte, below bits that mean nothing.
template <unsigned kBits>
THIMBLE_AVX512_INLINE Ints read_codes(const std::byte* slab, size_t quad) {
  constexpr unsigned kLow = low_plane_bits(kBits);
  const Ints low = move_field(slab, low_field(kBits, quad), 0);
  if constexpr (kLow == kBits) return low;
  return _mm512_ternarylogic_epi32(low, move_field(slab, high_field(kBits, quad), kLow),
                                   splat_byte((1U << kLow) - 1), kThirdChooses);
}

// A look-up takes six bits of each byte. A table that repeats needs no mask for narrower codes.
using LevelTable = std::array<uint8_t, kLineBytes>;

template <typename ToLevel>
constexpr LevelTable make_level_table(unsigned bits, ToLevel to_level) {
  LevelTable table{};
  for (unsigned i = 0; i < table.size(); ++i) {
    table[i] = static_cast<uint8_t>(to_level(i % (1U << bits)));
  }
  return table;
}

// Without VBMI a shuffle reaches only 16 levels, so each further 16 take one more.
template <bool kVbmi, unsigned kBits>
THIMBLE_AVX512_INLINE Ints look_up(const LevelTable& table, Ints codes) {
  Ints levels;
  if constexpr (kVbmi) {
    __asm__("vpermb %2, %1, %0" : "=v"(levels) : "v"(codes), "v"(load_line(table.data())));
  } else {
    const Ints index = codes & splat_byte((1U << kBits) - 1);
    levels = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(avx2::load16(table.data())), index);
#pragma GCC unroll 4
    for (unsigned from = 16; from < 1U << kBits; from += 16) {
      levels = _mm512_mask_shuffle_epi8(levels, _mm512_cmpge_epu8_mask(index, splat_byte(from)),
                                        _mm512_broadcast_i32x4(avx2::load16(&table[from])), index);
    }
  }
  return levels;
}

}  // namespace thimble::core::avx512
