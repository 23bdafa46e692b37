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

// VBMI's look-up takes six bits of each byte. A code's fields may lie anywhere among those, if the
// table is made for that place, and so most quads need no shift.
inline constexpr unsigned kIndexBits = 6;

// The bits at which a quad's two fields start in the index.
struct IndexPlaces {
  unsigned low;
  unsigned high;

  bool operator==(const IndexPlaces&) const = default;
};

// Quads that move a line by the same distance share that shift.
constexpr IndexPlaces index_places(unsigned bits, size_t quad) {
  const unsigned low_bits = low_plane_bits(bits);
  const PlaneField low = low_field(bits, quad);
  const PlaneField high = high_field(bits, quad);
  IndexPlaces places{low.shift, 0};
  if (low.shift + low_bits > kIndexBits) places.low -= std::max(low_bits, 2U);
  for (const int move : {0, 2, -4, -2, 4}) {
    const int place = static_cast<int>(high.shift) + move;
    if (place < 0) continue;
    places.high = static_cast<unsigned>(place);
    const unsigned taken = high.mask << places.high;
    if (taken < 1U << kIndexBits && (taken & low.mask << places.low) == 0) break;
  }
  return places;
}

// Turns a slab's codes of up to six bits into levels.
template <unsigned kBits>
class LevelTables {
 public:
  template <typename ToLevel>
  constexpr explicit LevelTables(ToLevel to_level) {
    for (unsigned code = 0; code < 1U << kBits; ++code) {
      by_code_[code] = static_cast<uint8_t>(to_level(code));
    }
    for (size_t quad = 0; quad < kSlabQuads; ++quad) {
      const IndexPlaces places = index_places(kBits, quad);
      for (unsigned index = 0; index < kLineBytes; ++index) {
        const unsigned low = index >> places.low & low_field(kBits, quad).mask;
        const unsigned high = index >> places.high & high_field(kBits, quad).mask;
        by_index_[quad][index] = by_code_[low | high << low_plane_bits(kBits)];
      }
    }
  }

  template <bool kVbmi>
  [[nodiscard]] THIMBLE_AVX512_INLINE Ints decode(const std::byte* slab, size_t quad) const {
    if constexpr (kVbmi) return permute(slab, quad);
    return shuffle(read_codes<kBits>(slab, quad) & splat_byte((1U << kBits) - 1));
  }

 private:
  static constexpr auto kPlaces = [] {
    std::array<IndexPlaces, kSlabQuads> places{};
    for (size_t quad = 0; quad < kSlabQuads; ++quad) places[quad] = index_places(kBits, quad);
    return places;
  }();
  // Quads with the same places use the first one's table, so that it can stay in a register.
  static constexpr auto kTableOf = [] {
    std::array<size_t, kSlabQuads> firsts{};
    for (size_t quad = 0; quad < kSlabQuads; ++quad) {
      while (kPlaces[firsts[quad]] != kPlaces[quad]) ++firsts[quad];
    }
    return firsts;
  }();

  [[nodiscard]] THIMBLE_AVX512_INLINE Ints permute(const std::byte* slab, size_t quad) const {
    const PlaneField low = low_field(kBits, quad);
    Ints index = move_field(slab, low, kPlaces[quad].low);
    if constexpr (low_plane_bits(kBits) != kBits) {
      const Ints high = move_field(slab, high_field(kBits, quad), kPlaces[quad].high);
      index = _mm512_ternarylogic_epi32(index, high, splat_byte(low.mask << kPlaces[quad].low),
                                        kThirdChooses);
    }
    Ints levels;
    __asm__("vpermb %2, %1, %0"
            : "=v"(levels)
            : "v"(index), "v"(load_line(by_index_[kTableOf[quad]].data())));
    return levels;
  }

  // A shuffle reaches only 16 levels, so each further 16 take one more.
  [[nodiscard]] THIMBLE_AVX512_INLINE Ints shuffle(Ints codes) const {
    Ints levels = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(avx2::load16(by_code_.data())), codes);
#pragma GCC unroll 4
    for (unsigned from = 16; from < 1U << kBits; from += 16) {
      levels =
          _mm512_mask_shuffle_epi8(levels, _mm512_cmpge_epu8_mask(codes, splat_byte(from)),
                                   _mm512_broadcast_i32x4(avx2::load16(&by_code_[from])), codes);
    }
    return levels;
  }

  using Table = std::array<uint8_t, kLineBytes>;
  alignas(64) Table by_code_{};
  std::array<Table, kSlabQuads> by_index_{};
};

}  // namespace thimble::core::avx512
