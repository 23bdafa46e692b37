// What the kernels share: slabs of codes, and a head's vector spread over a SIMD group.
#pragma once

#include <metal_stdlib>

#include "arguments.hpp"

using namespace metal;

// Fixed when a pipeline is made, so that branches on them fold and loops over them unroll.
constant uint kHeadSize [[function_constant(0)]];
constant uint kKeyBits [[function_constant(1)]];
constant uint kValueBits [[function_constant(2)]];
constant uint kWeightType [[function_constant(3)]];
constant uint kTokens [[function_constant(4)]];

constant constexpr uint kTileRows = 32;
constant constexpr uint kSlabLanes = 16;  // also the words in a line
constant constexpr uint kSlabQuads = 8;
constant constexpr uint kHalfBits = 16;
constant constexpr uint kBandedBits = 17;

inline uint low_plane_bits(uint bits) { return bits == 8 ? 8u : (bits >= 4 ? 4u : min(bits, 2u)); }

inline uint plane_fields(device const uint* plane, uint bits, uint lane, uint quad) {
  const uint bit = quad * bits;
  return (plane[bit / 8 * kSlabLanes + lane] >> (bit % 8)) & (0x01010101u * ((1u << bits) - 1));
}

// The codes of four neighbouring terms of a lane, one in each byte. codecs/slab.hpp has the layout.
inline uint quad_codes(device const uint* slab, uint bits, uint lane, uint quad) {
  const uint low = low_plane_bits(bits);
  const uint codes = plane_fields(slab, low, lane, quad);
  if (bits == low) return codes;
  return codes | plane_fields(slab + low * kSlabLanes, bits - low, lane, quad) << low;
}

// The words of scales that a quantized side starts with.
constant constexpr uint kScaleWords = kTileRows / 2;

inline uint key_side_words() {
  return kHeadSize * kKeyBits + (kKeyBits == kHalfBits ? 0u : kScaleWords);
}

// The widths of one side's bands, four bits to each.
struct Bands {
  uint first_eight, others;
};

struct HeadBands {
  Bands keys, values;
};

inline uint band_count() { return kHeadSize / kSlabLanes; }

inline uint band_width(Bands widths, uint band) {
  return ((band < 8 ? widths.first_eight : widths.others) >> (band % 8 * 4)) & 15u;
}

// `all` has four words for each KV head. In the recent window every band has 6 bits.
inline HeadBands bands_of(device const uint* all, uint head, bool is_recent) {
  if (is_recent) return {{0x66666666u, 0x66666666u}, {0x66666666u, 0x66666666u}};
  return {{all[4 * head], all[4 * head + 1]}, {all[4 * head + 2], all[4 * head + 3]}};
}

// Where a band's slab starts in its tile.
inline uint band_slab_words(HeadBands widths, bool is_key, uint band) {
  uint lines = 1;
  for (uint i = 0; i < band_count(); ++i) {
    if (!is_key || i < band) lines += band_width(widths.keys, i);
    if (!is_key && i < band) lines += band_width(widths.values, i);
  }
  return lines * kSlabLanes;
}

// Where a block's tile starts in a layer's recent window, in words.
inline uint recent_place(uint head, uint block) {
  return (2 * head + block % 2) * (1 + 2 * 6 * band_count()) * kSlabLanes;
}

inline uint band_scale_place(bool is_key, uint row) {
  return row % kSlabLanes * 4 + (is_key ? 0u : 2u) + row / kSlabLanes;
}

inline float band_scale(uint byte) { return float(byte) / float(256u - byte); }

// A lane's slice of a vector. Pair i is the channel 32 i + lane, and the one half a head later:
// the two that RoPE turns together.
struct Slice {
  float2 pairs[4];
};

inline uint pair_count() { return kHeadSize / (2 * kSimdLanes); }

inline uint first_place(uint i, uint lane) { return i * kSimdLanes + lane; }
inline uint second_place(uint i, uint lane) { return kHeadSize / 2 + i * kSimdLanes + lane; }

inline float2 load_pair(device const float* from, uint i, uint lane) {
  return float2(from[first_place(i, lane)], from[second_place(i, lane)]);
}

inline void store_pair(device float* to, uint i, uint lane, float2 pair) {
  to[first_place(i, lane)] = pair.x;
  to[second_place(i, lane)] = pair.y;
}

// `phase` is a cosine and a sine.
inline float2 turned(float2 pair, float2 phase) {
  return float2(pair.x * phase.x - pair.y * phase.y, pair.y * phase.x + pair.x * phase.y);
}

inline float squared_length(thread const Slice& v) {
  float sum = 0.0f;
  for (uint i = 0; i < pair_count(); ++i) sum += dot(v.pairs[i], v.pairs[i]);
  return simd_sum(sum);
}

// A Walsh-Hadamard transform of each run of this many lanes, not normalised.
inline void mix_lanes(thread Slice& v, uint lanes, uint lane) {
  for (uint stride = 1; stride < lanes; stride *= 2) {
    for (uint i = 0; i < pair_count(); ++i) {
      const float2 other = simd_shuffle_xor(v.pairs[i], ushort(stride));
      v.pairs[i] = (lane & stride) != 0 ? other - v.pairs[i] : v.pairs[i] + other;
    }
  }
}

inline void mix_bands(thread Slice& v, uint lane) {
  mix_lanes(v, kSlabLanes, lane);
  for (uint i = 0; i < pair_count(); ++i) v.pairs[i] = v.pairs[i] * 0.25f;
}

// Strides below 32 cross lanes, and the rest stay in a lane's registers.
inline void hadamard(thread Slice& v, uint lane) {
  mix_lanes(v, kSimdLanes, lane);
  for (uint stride = 1; stride < pair_count(); stride *= 2) {
    for (uint i = 0; i < pair_count(); ++i) {
      if ((i & stride) != 0) continue;
      const float2 other = v.pairs[i | stride];
      v.pairs[i | stride] = v.pairs[i] - other;
      v.pairs[i] = v.pairs[i] + other;
    }
  }
  for (uint i = 0; i < pair_count(); ++i) {
    v.pairs[i] = float2(v.pairs[i].x + v.pairs[i].y, v.pairs[i].x - v.pairs[i].y);
  }
}

inline void flip_signs(thread Slice& v, constant uint* signs, uint lane, float factor) {
  for (uint i = 0; i < pair_count(); ++i) {
    v.pairs[i].x *= ((signs[i] >> lane) & 1u) != 0 ? -factor : factor;
    v.pairs[i].y *= ((signs[pair_count() + i] >> lane) & 1u) != 0 ? -factor : factor;
  }
}

inline void apply_rotation(thread Slice& v, constant LayerArguments& args, uint lane) {
  flip_signs(v, args.signs[0], lane, 1.0f);
  hadamard(v, lane);
  flip_signs(v, args.signs[1], lane, 1.0f / float(kHeadSize));
  hadamard(v, lane);
}

inline void invert_rotation(thread Slice& v, constant LayerArguments& args, uint lane) {
  hadamard(v, lane);
  flip_signs(v, args.signs[1], lane, 1.0f / float(kHeadSize));
  hadamard(v, lane);
  flip_signs(v, args.signs[0], lane, 1.0f);
}
