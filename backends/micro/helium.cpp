// The products of a slab with Helium, the vectors of the Cortex-M55 and M85.
//
// One instruction sums the products of 16 bytes, so a vector has to hold terms of one lane. Those
// lie in four lines of a slab, and are gathered. There is no shuffle: codes become levels by a
// gather of bytes from a table. A decoded slab is [lane][term].
#include "backends/micro/half_slab.hpp"

#if THIMBLE_MICRO_HELIUM
#include <arm_mve.h>

namespace thimble::core::micro {
namespace {

using Words = uint32x4_t;
using Bytes = int8x16_t;
using Floats = float32x4_t;

// The gathers and scatters are in assembly, since GCC 12 does not know that their intrinsics touch
// memory. The first two move each address on by a word, and then use it.
THIMBLE_MICRO_INLINE Words gather_next(Words& addresses) {
  Words words;
  __asm__("vldrw.u32 %q0, [%q1, #4]!" : "=&w"(words), "+w"(addresses) : : "memory");
  return words;
}

THIMBLE_MICRO_INLINE void scatter_next(Words& addresses, Bytes bytes) {
  __asm__ volatile("vstrw.32 %q1, [%q0, #4]!" : "+w"(addresses) : "w"(bytes) : "memory");
}

// These two use a pointer and then move it on. GCC would spill a pointer for each access instead.
template <typename Vector, size_t kStep = sizeof(Vector), typename Element>
THIMBLE_MICRO_INLINE Vector load_next(const Element*& from) {
  Vector vector;
  __asm__("vldrw.u32 %q0, [%1], %2" : "=w"(vector), "+r"(from) : "i"(kStep) : "memory");
  return vector;
}

THIMBLE_MICRO_INLINE void store_next(float*& to, Floats floats) {
  __asm__ volatile("vstrw.32 %q1, [%0], #16" : "+r"(to) : "w"(floats) : "memory");
}

// The table must be a constant, as the compiler is not told that it is read.
THIMBLE_MICRO_INLINE Bytes look_up(const int8_t* table, Words indexes) {
  Bytes levels;
  __asm__("vldrb.u8 %q0, [%1, %q2]" : "=&w"(levels) : "r"(table), "w"(indexes));
  return levels;
}

// For gather_next and scatter_next to start at these offsets.
THIMBLE_MICRO_INLINE Words starting_at(const void* base, Words offsets) {
  return offsets + (reinterpret_cast<uintptr_t>(base) - 4);
}

THIMBLE_MICRO_INLINE Bytes as_bytes(Words words) { return vreinterpretq_s8_u32(words); }

constexpr Words kFourLines = {0, kLineBytes, 2 * kLineBytes, 3 * kLineBytes};
constexpr size_t kVectorLanes = 4;
constexpr Words kFourLanes = {0, kSlabTerms, 2 * kSlabTerms, 3 * kSlabTerms};

template <unsigned kBits>
[[gnu::noinline, gnu::flatten]] void decode_half(const std::byte* slab, size_t half,
                                                 const int8_t* levels, std::byte* decoded) {
  Words places = starting_at(decoded + half * kHalfTerms, kFourLanes);
#pragma GCC unroll 1
  for (size_t lane = 0; lane < kSlabLanes; lane += kVectorLanes) {
    if constexpr (kBits == 8) {
      const std::byte* line = slab + half * kHalfQuads * kLineBytes + 4 * lane;
#pragma GCC unroll 4
      for (size_t quad = 0; quad < kHalfQuads; ++quad) {
        scatter_next(places, load_next<Bytes, kLineBytes>(line));
      }
    } else {
      Words quads[kHalfQuads];
      HalfSlab<kBits>(slab, half).read(lane, quads);
#pragma GCC unroll 4
      for (const Words codes : quads) scatter_next(places, look_up(levels, codes));
    }
    places = vaddq_n_u32(places, kVectorLanes * kSlabTerms - kHalfTerms);
  }
}

// A plane of a lane, as four words. Word i starts with the field of quad 2i, which that of quad
// 2i + 1 follows.
template <unsigned kWidth>
class PlaneReader {
 public:
  THIMBLE_MICRO_INLINE explicit PlaneReader(const std::byte* plane)
      : addresses_(starting_at(plane, Words{line(0), line(2), line(4), line(6)})) {}

  THIMBLE_MICRO_INLINE Words next_lane() {
    const Words words = gather_next(addresses_);
    if constexpr (kWidth == 4) return words;
    const int32x4_t shifts = {shift(0), shift(2), shift(4), shift(6)};
    return vshlq_u32(words, shifts);
  }

 private:
  static constexpr uint32_t line(unsigned quad) { return quad * kWidth / 8 * kLineBytes; }
  static constexpr int32_t shift(unsigned quad) { return -static_cast<int32_t>(quad * kWidth % 8); }

  Words addresses_;
};

// The level of a code whose low and high fields start at these bits of a byte. The byte's other
// bits make no difference, so nothing has to be masked.
template <unsigned kBits, unsigned kLowBit, unsigned kHighBit>
constexpr auto kLevelOfByte = [] {
  constexpr unsigned kLowBits = low_plane_bits(kBits);
  std::array<int8_t, 256> levels{};
  for (unsigned byte = 0; byte < levels.size(); ++byte) {
    const unsigned low = (byte >> kLowBit) % (1U << kLowBits);
    const unsigned high = (byte >> kHighBit) % (1U << (kBits - kLowBits));
    levels[byte] = static_cast<int8_t>(weight_level(row_type(kBits), low | high << kLowBits));
  }
  return levels;
}();

// Keeps the low four bits of each byte, and puts those of `high` above them. As intrinsics, this
// and the next cost copies of registers.
THIMBLE_MICRO_INLINE void join_nibbles(Words& low, Words high) {
  __asm__ volatile("vsli.8 %q0, %q1, #4" : "+w"(low) : "w"(high));
}

// The same for the odd quads: the upper four bits of each byte, below the second field of `high`.
template <unsigned kHighBits>
THIMBLE_MICRO_INLINE Words odd_codes(Words low, Words high) {
  Words codes;
  __asm__ volatile(
      "vshl.i8 %q0, %q2, %3\n"
      "vsri.8 %q0, %q1, #4"
      : "=&w"(codes)
      : "w"(low), "w"(high), "i"(4 - kHighBits));
  return codes;
}

// Adds the products of the indexes' levels with 16 factors to `dot`, or starts it with them.
template <bool kStarts>
THIMBLE_MICRO_INLINE void add_levels(const int8_t* table, Words indexes, Bytes factors,
                                     int32_t& dot) {
  const Bytes levels = look_up(table, indexes);
  dot = kStarts ? vmladavq_s8(levels, factors) : vmladavaq_s8(dot, levels, factors);
  keep_order(dot);
}

// A vector holds a lane's four even quads, or its four odd ones.
template <unsigned kBits>
[[gnu::noinline, gnu::flatten]] void multiply_rows_of(const std::byte* slab, const int8_t* factors,
                                                      int32_t* dots) {
  constexpr unsigned kLowBits = low_plane_bits(kBits);
  constexpr unsigned kHighBits = kBits - kLowBits;
  Words places = starting_at(factors, Words{0, 8, 16, 24});
  const Bytes even_factors = as_bytes(gather_next(places));
  const Bytes odd_factors = as_bytes(gather_next(places));
  PlaneReader<kLowBits> low_plane(slab);
  [[maybe_unused]] PlaneReader<kHighBits> high_plane(slab + slab_bytes(kLowBits));
#pragma GCC unroll 1
  for (size_t first = 0; first < kSlabLanes; first += kVectorLanes) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectorLanes; ++i) {
      Words even = low_plane.next_lane();
      int32_t dot = 0;
      if constexpr (kBits <= 4) {
        // The codes of an even quad and of the next fit in one byte.
        if constexpr (kBits == 3) join_nibbles(even, high_plane.next_lane());
        add_levels<true>(kLevelOfByte<kBits, 0, 4>.data(), even, even_factors, dot);
        add_levels<false>(kLevelOfByte<kBits, kLowBits, 5>.data(), even, odd_factors, dot);
      } else {
        const Words high = high_plane.next_lane();
        const Words odd = odd_codes<kHighBits>(even, high);
        join_nibbles(even, high);
        add_levels<true>(kLevelOfByte<kBits, 0, 4>.data(), even, even_factors, dot);
        add_levels<false>(kLevelOfByte<kBits, 0, 4>.data(), odd, odd_factors, dot);
      }
      dots[first + i] = dot;
    }
  }
}

// Adds the next four dots times their units to the next four sums. The addition is in assembly so
// that no compiler fuses it with the multiplication.
THIMBLE_MICRO_INLINE void add_next(const int32_t*& dots, Floats units, float*& sums) {
  const Floats products = vmulq_f32(vcvtq_f32_s32(load_next<int32x4_t>(dots)), units);
  auto sum = load_aligned<Floats>(sums);
  __asm__("vadd.f32 %q0, %q0, %q1" : "+w"(sum) : "w"(products));
  store_next(sums, sum);
}

}  // namespace

SlabProducts::SlabProducts(const std::byte* slab, const Code& code, size_t vectors)
    : slab_(slab), code_(code), is_decoded_(code.bits < 8 || vectors > 2) {
  if (!is_decoded_) return;
  const auto decode = [&](auto bits) {
    decode_half<bits>(slab, 0, code.levels.data(), decoded_.data());
    decode_half<bits>(slab, 1, code.levels.data(), decoded_.data());
  };
  if (code.bits == 8) {
    decode(std::integral_constant<unsigned, 8>());
  } else {
    visit_table_width(code.bits, decode);
  }
}

[[gnu::flatten]] void SlabProducts::multiply(const int8_t* factors, SlabSums& dots) const {
  const auto first = load_aligned<Bytes>(factors);
  const auto second = load_aligned<Bytes>(factors + kHalfTerms);
  if (is_decoded_) {
    const std::byte* levels = decoded_.data();
#pragma GCC unroll 16
    for (int32_t& dot : dots) {
      const int32_t of_first = vmladavq_s8(load_next<Bytes>(levels), first);
      dot = vmladavaq_s8(of_first, load_next<Bytes>(levels), second);
    }
    return;
  }
  Words first_half = starting_at(slab_, kFourLines);
  Words second_half = starting_at(slab_ + kHalfQuads * kLineBytes, kFourLines);
#pragma GCC unroll 16
  for (size_t lane = 0; lane < kSlabLanes; ++lane) {
    const int32_t dot = vmladavq_s8(as_bytes(gather_next(first_half)), first);
    dots[lane] = vmladavaq_s8(dot, as_bytes(gather_next(second_half)), second);
  }
}

[[gnu::flatten]] void SlabProducts::add_half(size_t half, const int8_t* factors,
                                             SlabSums& dots) const {
  const auto sixteen = load_aligned<Bytes>(factors);
  if (is_decoded_) {
    const std::byte* levels = &decoded_[half * kHalfTerms];
#pragma GCC unroll 16
    for (int32_t& dot : dots) {
      const auto of_lane = load_next<Bytes, kSlabTerms>(levels);
      dot = vmladavaq_s8(dot, of_lane, sixteen);
    }
    return;
  }
  Words places = starting_at(slab_ + half * kHalfQuads * kLineBytes, kFourLines);
#pragma GCC unroll 4
  for (int32_t& dot : dots) dot = vmladavaq_s8(dot, as_bytes(gather_next(places)), sixteen);
}

void multiply_rows(WeightType type, const std::byte* slab, const int8_t* factors, SlabSums& dots) {
  switch (type) {
    case WeightType::kRow3: return multiply_rows_of<3>(slab, factors, dots.data());
    case WeightType::kRow4: return multiply_rows_of<4>(slab, factors, dots.data());
    case WeightType::kRow5: return multiply_rows_of<5>(slab, factors, dots.data());
    default: return multiply_rows_of<6>(slab, factors, dots.data());
  }
}

// Helium's floats flush subnormals, which no product of scales comes near.
[[gnu::flatten]] void add_scaled(const SlabSums& dots, float unit, float* sums) {
  const Floats units = vdupq_n_f32(unit);
  const int32_t* next = dots.data();
#pragma GCC unroll 4
  for (size_t lane = 0; lane < kSlabLanes; lane += kVectorLanes) add_next(next, units, sums);
}

[[gnu::flatten]] void add_scaled(const SlabSums& dots, const float* scales, float unit,
                                 float* sums) {
  const int32_t* next = dots.data();
#pragma GCC unroll 4
  for (size_t lane = 0; lane < kSlabLanes; lane += kVectorLanes) {
    add_next(next, vmulq_n_f32(load_next<Floats>(scales), unit), sums);
  }
}

// The assembler of binutils 2.40 doubles the numbers of vcvtb's registers, so only q0 is safe.
void read_halves(const std::byte* halves, float* values) {
#pragma GCC unroll 4
  for (size_t lane = 0; lane < kSlabLanes; lane += kVectorLanes) {
    __asm__ volatile(
        "vldrh.u32 q0, [%0], #8\n"
        "vcvtb.f32.f16 q0, q0\n"
        "vstrw.32 q0, [%1], #16"
        : "+l"(halves), "+r"(values)
        :
        : "q0", "memory");
  }
}

}  // namespace thimble::core::micro
#endif
