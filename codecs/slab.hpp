// The slab: the one way that codes are packed, for weights, keys and values alike.
//
// A slab is 16 lanes by 32 terms. A lane is an output of a product and the terms are summed over,
// so no kernel needs a horizontal sum. Four terms of a lane are neighbours, which is the operand
// of both x86's maddubs and Arm's sdot. A "quad" is those four terms of all lanes:
//
//   byte   0    1    2    3    4    5        63
//        | lane 0: terms 4q..4q+3 | lane 1 ... lane 15 |
//
// No code straddles a byte. It is cut into a low and a high plane of 8, 4, 2 or 1 bits, and a plane
// of w bits is w lines of 64 bytes, each holding 8/w quads from its lowest bits upwards.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace thimble::core {

inline constexpr size_t kSlabLanes = 16;
inline constexpr size_t kSlabTerms = 32;
inline constexpr size_t kSlabQuads = kSlabTerms / 4;
inline constexpr size_t kLineBytes = 64;

constexpr size_t slab_bytes(unsigned bits) { return kLineBytes * bits; }
constexpr unsigned low_plane_bits(unsigned bits) { return std::bit_floor(bits); }

// Where one quad lies in one plane.
struct PlaneField {
  size_t offset;  // of its line, from the start of the slab
  unsigned shift;
  unsigned mask;  // before shifting; 0 if the width has no such plane

  // The four bits that it is part of.
  [[nodiscard]] constexpr PlaneField nibble() const { return {offset, shift / 4 * 4, 15}; }
};

constexpr PlaneField plane_field(size_t plane_offset, unsigned plane_bits, size_t quad) {
  const size_t bit = quad * plane_bits;
  return {plane_offset + bit / 8 * kLineBytes, static_cast<unsigned>(bit % 8),
          (1U << plane_bits) - 1};
}

constexpr PlaneField low_field(unsigned bits, size_t quad) {
  return plane_field(0, low_plane_bits(bits), quad);
}

constexpr PlaneField high_field(unsigned bits, size_t quad) {
  const unsigned low = low_plane_bits(bits);
  return plane_field(bits == low ? 0 : slab_bytes(low), bits - low, quad);
}

inline unsigned read_code(const std::byte* slab, unsigned bits, size_t lane, size_t term) {
  const auto read = [&](PlaneField field) {
    return (std::to_integer<unsigned>(slab[field.offset + lane * 4 + term % 4]) >> field.shift) &
           field.mask;
  };
  return read(low_field(bits, term / 4)) | read(high_field(bits, term / 4)) << low_plane_bits(bits);
}

inline void write_code(std::byte* slab, unsigned bits, size_t lane, size_t term, unsigned code) {
  const auto write = [&](PlaneField field, unsigned part) {
    const size_t at = field.offset + lane * 4 + term % 4;
    const unsigned kept = std::to_integer<unsigned>(slab[at]) & ~(field.mask << field.shift);
    slab[at] = static_cast<std::byte>(kept | (part & field.mask) << field.shift);
  };
  write(low_field(bits, term / 4), code);
  if (bits != low_plane_bits(bits)) write(high_field(bits, term / 4), code >> low_plane_bits(bits));
}

// Replaces one field in each byte of a lane's word that `bytes` has a 1 in.
inline void merge_quad(std::byte* slab, PlaneField field, size_t lane, uint32_t parts,
                       uint32_t bytes) {
  std::byte* at = slab + field.offset + lane * 4;
  const uint32_t mask = bytes * field.mask;
  uint32_t word = 0;
  std::memcpy(&word, at, sizeof word);
  word = (word & ~(mask << field.shift)) | (parts & mask) << field.shift;
  std::memcpy(at, &word, sizeof word);
}

// write_code for one term of every lane.
inline void write_term(std::byte* slab, unsigned bits, size_t term,
                       const std::array<uint8_t, kSlabLanes>& codes) {
  const auto write = [&](PlaneField field, unsigned dropped) {
    field.shift += static_cast<unsigned>(term % 4) * 8;
#pragma GCC unroll 1  // as a loop, it is vectorised
    for (size_t lane = 0; lane < kSlabLanes; ++lane) {
      merge_quad(slab, field, lane, uint32_t{codes[lane]} >> dropped, 1);
    }
  };
  write(low_field(bits, term / 4), 0);
  if (bits != low_plane_bits(bits)) write(high_field(bits, term / 4), low_plane_bits(bits));
}

// One plane of write_half_lane. Above one bit, half a lane fills whole words, so nothing is read.
inline void write_half_plane(std::byte* plane, unsigned bits, size_t lane, size_t half,
                             const std::array<uint32_t, kSlabQuads / 2>& quads, unsigned dropped) {
  const auto part = [&](size_t quad, unsigned mask) {
    return quads[quad] >> dropped & mask * 0x01010101U;
  };
  std::byte* words = plane + lane * 4;
  if (bits == 8) {
    for (size_t i = 0; i < quads.size(); ++i) store(words + (4 * half + i) * kLineBytes, quads[i]);
  } else if (bits == 4) {
    store(words + 2 * half * kLineBytes, part(0, 15) | part(1, 15) << 4U);
    store(words + (2 * half + 1) * kLineBytes, part(2, 15) | part(3, 15) << 4U);
  } else if (bits == 2) {
    store(words + half * kLineBytes,
          part(0, 3) | part(1, 3) << 2U | part(2, 3) << 4U | part(3, 3) << 6U);
  } else if (bits == 1) {
    const uint32_t nibbles = part(0, 1) | part(1, 1) << 1U | part(2, 1) << 2U | part(3, 1) << 3U;
    merge_quad(plane, plane_field(0, 4, half), lane, nibbles, 0x01010101U);
  }
}

// write_code for the first or the second half of one lane's terms.
inline void write_half_lane(std::byte* slab, unsigned bits, size_t lane, size_t half,
                            const std::array<uint8_t, kSlabTerms / 2>& codes) {
  const auto quads = std::bit_cast<std::array<uint32_t, kSlabQuads / 2>>(codes);
  const unsigned low = low_plane_bits(bits);
  write_half_plane(slab, low, lane, half, quads, 0);
  write_half_plane(slab + slab_bytes(low), bits - low, lane, half, quads, low);
}

}  // namespace thimble::core
