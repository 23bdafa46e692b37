// The fused encoder: conditions, rotates, quantizes and packs keys and values in one dispatch.
//
// Rows of a tile share bytes, so a threadgroup owns one side of one tile. Its SIMD groups quantize
// a row each into threadgroup memory, and then each thread assembles whole words of the slabs.
#pragma once

#include "common.metal"

// The rows [begin, end) of a tile.
struct RowRange {
  uint begin, end;
};

inline uint code_in(constant Book& book, uint bits, float value, float gain) {
  const uint sign_bit = 1u << (bits - 1);
  const uint twice = uint(fmin(fabs(value) * gain, 255.0f));
  uint index = 0;
  for (uint bit = sign_bit / 2; bit > 0; bit /= 2) {
    if (twice >= book.midpoints[index | bit]) index |= bit;
  }
  return value < 0.0f ? index | sign_bit : index;
}

inline uint nearest_code(constant Tables& tables, uint bits, float value, float gain) {
  if (bits == 8) return uint(int(rint(value * gain))) & 0xFFu;
  return code_in(tables.books[bits], bits, value, gain);
}

inline float nearest_level(constant Tables& tables, uint bits, float value, float gain) {
  if (bits == 8) return rint(value * gain);
  return tables.books[bits].levels[nearest_code(tables, bits, value, gain)];
}

inline float largest_magnitude(thread const Slice& y) {
  float largest = 0.0f;
  for (uint i = 0; i < pair_count(); ++i) {
    largest = fmax(largest, fmax(fabs(y.pairs[i].x), fabs(y.pairs[i].y)));
  }
  return simd_max(largest);
}

// <y, c> and <c, c>, for the levels c that `gain` leads to.
inline float2 fit_levels(constant Tables& tables, uint bits, thread const Slice& y, float gain) {
  float2 sums = float2(0.0f);
  for (uint i = 0; i < pair_count(); ++i) {
    const float2 c = float2(nearest_level(tables, bits, y.pairs[i].x, gain),
                            nearest_level(tables, bits, y.pairs[i].y, gain));
    sums = sums + float2(dot(y.pairs[i], c), dot(c, c));
  }
  return simd_sum(sums);
}

// The gain whose levels lie at the smallest angle to y, and <y, c> for them.
inline float2 best_gain(constant Tables& tables, uint bits, thread const Slice& y, float y_dot_y) {
  if (bits == 8) {
    const float gain = 127.0f / largest_magnitude(y);
    return float2(gain, fit_levels(tables, bits, y, gain).x);
  }
  const float unstretched = 2.0f * tables.books[bits].unit / sqrt(y_dot_y / float(kHeadSize));
  float2 best = float2(0.0f);
  float best_merit = 0.0f;
  for (uint i = 0; i < 5; ++i) {
    const float gain = unstretched * tables.stretches[i];
    const float2 fit = fit_levels(tables, bits, y, gain);
    const float merit = fit.x / sqrt(fit.y);
    if (merit > best_merit) {
      best_merit = merit;
      best = float2(gain, fit.x);
    }
  }
  return best;
}

// Writes a code for each channel, and returns the unbiased scale, which is not finite if y is not.
inline float quantize_row(constant Tables& tables, uint bits, thread const Slice& y, uint lane,
                          threadgroup uchar* codes) {
  const float y_dot_y = squared_length(y);
  const bool usable = isfinite(y_dot_y) && y_dot_y >= 9.094947e-13f;  // 2^-40
  const float2 best = usable ? best_gain(tables, bits, y, y_dot_y) : float2(0.0f);
  for (uint i = 0; i < pair_count(); ++i) {
    const uint channel = i * kSimdLanes + lane;
    codes[channel] = uchar(usable ? nearest_code(tables, bits, y.pairs[i].x, best.x) : 0u);
    codes[kHeadSize / 2 + channel] =
        uchar(usable ? nearest_code(tables, bits, y.pairs[i].y, best.x) : 0u);
  }
  return usable ? y_dot_y / best.y : y_dot_y * 0.0f;
}

inline ushort to_bfloat(float value) {
  const uint bits = as_type<uint>(value);
  return ushort((bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16);
}

// Puts the codes of `rows`, which are [row][channel], into one word of a side's slab.
inline void pack_word(device uint* words, uint slab, uint word, uint bits, bool is_key,
                      RowRange rows, threadgroup const uchar* codes) {
  const uint line = word / kSlabLanes;
  const uint lane = word % kSlabLanes;
  const uint low = low_plane_bits(bits);
  const uint dropped = line < low ? 0u : low;
  const uint width = line < low ? low : bits - low;
  const uint field_mask = (1u << width) - 1;
  const uint depth = kHeadSize / 32;
  uint mask = 0;
  uint fields = 0;
  for (uint field = 0; field < 32 / width; ++field) {
    const uint at = (line - dropped) * (32 / width) + field;  // the slab's term
    uint row = is_key ? slab / depth * kSlabLanes + lane : at;
    uint channel = is_key ? slab % depth * 32 + at : slab * kSlabLanes + lane;
    if (is_key && kKeyBits == kBandedBits) {
      row = at / kSlabLanes * kSlabLanes + lane;
      channel = slab * kSlabLanes + at % kSlabLanes;
    }
    if (row < rows.begin || row >= rows.end) continue;
    const uint shift = field % 4 * 8 + field / 4 * width;
    mask |= field_mask << shift;
    fields |= ((uint(codes[row * kHeadSize + channel]) >> dropped) & field_mask) << shift;
  }
  if (mask != 0) words[word] = (words[word] & ~mask) | fields;
}

// False if a channel is too large for a half, or not a number.
inline bool store_halves(device half* side, bool is_key, uint row, device const float* source,
                         uint lane) {
  bool fits = true;
  for (uint channel = lane; channel < kHeadSize; channel += kSimdLanes) {
    const bool in_range = fabs(source[channel]) <= 65504.0f;
    side[is_key ? channel * kTileRows + row : row * kHeadSize + channel] =
        half(in_range ? source[channel] : 0.0f);
    fits = fits && in_range;
  }
  return fits;
}

// The grid is (tiles that the positions touch, KV heads, 2 sides).
kernel void encode_tiles(constant LayerArguments& args [[buffer(0)]],
                         constant Tables& tables [[buffer(1)]],
                         device const float* keys [[buffer(2)]],
                         device const float* values [[buffer(3)]],
                         device const float* key_mean [[buffer(4)]],
                         device const float* key_first [[buffer(5)]],
                         device const float* key_gain [[buffer(6)]],
                         device const float* value_mean [[buffer(7)]],
                         device const float* value_first [[buffer(8)]],
                         device const float* value_gain [[buffer(9)]],
                         device const float* block_phases [[buffer(10)]],
                         device const uint* places [[buffer(11)]],
                         device uint* kv [[buffer(12)]],
                         device atomic_uint* not_finite [[buffer(13)]],
                         threadgroup uchar* codes [[threadgroup(0)]],
                         uint3 group [[threadgroup_position_in_grid]],
                         uint simd_index [[simdgroup_index_in_threadgroup]],
                         uint lane [[thread_index_in_simdgroup]]) {
  const uint block = args.first_position / kTileRows + group.x;
  const uint origin = block * kTileRows;
  const RowRange rows = {max(args.first_position, origin) - origin,
                         min(args.first_position + args.tokens - origin, kTileRows)};
  const bool is_key = group.z == 0;
  const uint bits = is_key ? kKeyBits : kValueBits;
  const uint head = group.y * kHeadSize;
  device const float* mean = (is_key ? key_mean : value_mean) + head;
  device const float* first = (is_key ? key_first : value_first) + head;
  device const float* gain = (is_key ? key_gain : value_gain) + head;
  device uint* side =
      kv + 2 * places[group.y * args.table_stride + block] + (is_key ? 0u : key_side_words());

  bool finite = true;
  for (uint row = rows.begin + simd_index; row < rows.end; row += kGroupSimds) {
    const uint position = origin + row;
    device const float* source = (is_key ? keys : values) + head +
                                 (position - args.first_position) * args.kv_heads * kHeadSize;
    if (bits == kHalfBits) {
      if (!store_halves((device half*)side, is_key, row, source, lane)) finite = false;
      continue;
    }
    Slice y = {};
    for (uint i = 0; i < pair_count(); ++i) {
      float2 centre = load_pair(position == 0 ? first : mean, i, lane);
      if (is_key && position > 0) {
        centre = turned(centre, load_pair(block_phases + block * kHeadSize, i, lane));
      }
      y.pairs[i] = (load_pair(source, i, lane) - centre) * load_pair(gain, i, lane);
    }
    apply_rotation(y, args, lane);
    const float scale = quantize_row(tables, bits, y, lane, codes + row * kHeadSize);
    finite = finite && isfinite(scale);
    if (lane == 0) ((device ushort*)side)[row] = to_bfloat(finite ? scale : 0.0f);
  }
  if (!finite) atomic_store_explicit(not_finite, 1u, memory_order_relaxed);
  if (bits == kHalfBits) return;

  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint word = simd_index * kSimdLanes + lane; word < kHeadSize * bits;
       word += kGroupSimds * kSimdLanes) {
    const uint slab_words = bits * kSlabLanes;
    const uint slab = word / slab_words;
    pack_word(side + kScaleWords + slab * slab_words, slab, word % slab_words, bits, is_key, rows,
              codes);
  }
}
