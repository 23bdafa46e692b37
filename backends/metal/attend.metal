// Attention straight from the tiles, for one token or a batch. docs/kv-format.md has the algebra.
//
// The context is cut into parts of 256 positions. A threadgroup takes one part of one KV head for a
// group of up to 16 queries, which are numbered token by token, and decodes each code once for all
// of them. The cuts are at fixed positions, so a result does not depend on the batch. A banded
// layer's last part is its recent window.
#include "common.metal"

inline uint query_floats() { return 2 * kHeadSize + kTrailer; }
inline uint part_floats() { return kHeadSize + kTrailer; }

// Where a query lies in the order [KV head][token][head of the group].
inline uint query_number(constant LayerArguments& args, uint head, uint token) {
  const uint sharing = args.heads / args.kv_heads;
  return (head / sharing * args.tokens + token) * sharing + head % sharing;
}

// Takes a query to where the keys are: scaled to bits, divided by the gain and rotated.
// The grid is (heads, tokens), of one SIMD group each.
kernel void prepare_queries(constant LayerArguments& args [[buffer(0)]],
                            device const float* queries [[buffer(1)]],
                            device const float* mean [[buffer(2)]],
                            device const float* first [[buffer(3)]],
                            device const float* gain [[buffer(4)]],
                            device const uchar* order [[buffer(5)]],
                            device float* prepared [[buffer(6)]],
                            uint3 group [[threadgroup_position_in_grid]],
                            uint lane [[thread_index_in_simdgroup]]) {
  device const float* source = queries + (group.y * args.heads + group.x) * kHeadSize;
  device float* out = prepared + query_number(args, group.x, group.y) * query_floats();
  const float to_bits = M_LOG2E_F / sqrt(float(kHeadSize));
  Slice q = {};
  for (uint i = 0; i < pair_count(); ++i) q.pairs[i] = load_pair(source, i, lane) * to_bits;
  if (kKeyBits != kHalfBits) {
    const uint head = group.x / (args.heads / args.kv_heads) * kHeadSize;
    float first_offset = 0.0f;
    for (uint i = 0; i < pair_count(); ++i) {
      const float2 centre = load_pair(mean + head, i, lane);
      store_pair(out + kHeadSize, i, lane, turned(q.pairs[i], float2(centre.x, -centre.y)));
      first_offset += dot(q.pairs[i], load_pair(first + head, i, lane));
      q.pairs[i] = q.pairs[i] / load_pair(gain + head, i, lane);
    }
    first_offset = simd_sum(first_offset);
    if (lane == 0) out[2 * kHeadSize] = first_offset;
    if (kKeyBits == kBandedBits) {
      for (uint i = 0; i < pair_count(); ++i) {
        const uint a = order[head + first_place(i, lane)];
        const uint b = order[head + second_place(i, lane)];
        q.pairs[i] = float2(source[a], source[b]) * to_bits / float2(gain[head + a], gain[head + b]);
      }
      mix_bands(q, lane);
    } else {
      apply_rotation(q, args, lane);
    }
  }
  for (uint i = 0; i < pair_count(); ++i) store_pair(out, i, lane, q.pairs[i]);
}

// One threadgroup's work.
struct Part {
  device const uint* kv;
  device const uint* elsewhere;
  device const uint* places;  // of its tiles
  uint tiles;                 // that its last query sees
  uint queries;
  uint opening;  // how many of its rows have the centre `first`
  // Only in a banded layer.
  bool is_recent;
  device const uint* recent;
  uint head, first_block;
  HeadBands bands;
};

inline bool is_banded() { return kKeyBits == kBandedBits; }

inline device const uint* tile_words(thread const Part& part, uint tile) {
  if (part.is_recent) return part.recent + recent_place(part.head, part.first_block + tile);
  const uint place = part.places[tile];
  return ((place & kElsewhere) != 0 ? part.elsewhere : part.kv) + 2 * (place & ~kElsewhere);
}

inline float row_scale(device const uint* tile, bool is_key, uint row) {
  if (is_banded()) return band_scale(((device const uchar*)tile)[band_scale_place(is_key, row)]);
  device const uint* side = tile + (is_key ? 0u : key_side_words());
  return as_type<float>(uint(((device const ushort*)side)[row]) << 16);
}

// Where a slab is in its tile, and which of the threadgroup's levels its codes stand for.
struct Slab {
  uint words, bits, book;
};

// The book of b bits starts at 2^b for bands. Otherwise the values' follows the keys'.
inline Slab find_slab(thread const Part& part, bool is_key, uint index) {
  if (is_banded()) {
    const uint width = band_width(is_key ? part.bands.keys : part.bands.values, index);
    return {band_slab_words(part.bands, is_key, index), width, 1u << width};
  }
  const uint bits = is_key ? kKeyBits : kValueBits;
  return {(is_key ? 0u : key_side_words()) + kScaleWords + index * bits * kSlabLanes, bits,
          is_key ? 0u : kBookLevels};
}

// Each of the first 2 kBookLevels threads copies one level.
inline void copy_levels(constant Tables& tables, uint index, threadgroup float* levels) {
  if (is_banded()) {
    for (uint bits = 1; bits <= 6; ++bits) {
      if (index >> bits == 1) levels[index] = tables.band_books[bits].levels[index - (1u << bits)];
    }
    return;
  }
  const uint bits = index < kBookLevels ? kKeyBits : kValueBits;
  if (index < 2 * kBookLevels && bits < 8) {
    levels[index] = tables.books[bits].levels[index % kBookLevels];
  }
}

inline float4 quad_levels(device const uint* tile, Slab slab, uint lane, uint quad,
                          threadgroup const float* levels) {
  const uint codes = quad_codes(tile + slab.words, slab.bits, lane, quad);
  if (slab.bits == 8) return float4(as_type<char4>(codes));
  const uchar4 code = as_type<uchar4>(codes);
  threadgroup const float* book = levels + slab.book;
  return float4(book[code.x], book[code.y], book[code.z], book[code.w]);
}

inline float4 four_halves(device const uint* side, uint first, uint stride) {
  device const half* at = (device const half*)side + first;
  return float4(float(at[0]), float(at[stride]), float(at[2 * stride]), float(at[3 * stride]));
}

// A SIMD group scores one tile, with a lane for each row.
inline void score_tile(thread const Part& part, uint tile, uint row,
                       device const float* queries, device const float* phases,
                       threadgroup const float* levels, threadgroup float* scores) {
  device const uint* keys = tile_words(part, tile);
  float sums[kGroupQueries] = {};
  const uint later = row / kSlabLanes;  // 1 in the second half of the tile
  const uint slab_channels = is_banded() ? kSlabLanes : 32u;
  Slab slab = {};
  for (uint channel = 0; channel < kHeadSize; channel += 4) {
    if (channel % slab_channels == 0) {
      slab = find_slab(part, true, channel / slab_channels + (is_banded() ? 0u : later * kHeadSize / 32));
    }
    const uint quad = channel % slab_channels / 4 + (is_banded() ? 4 * later : 0u);
    const float4 key = kKeyBits == kHalfBits
                           ? four_halves(keys, channel * kTileRows + row, kTileRows)
                           : quad_levels(keys, slab, row % kSlabLanes, quad, levels);
#pragma unroll
    for (uint q = 0; q < kGroupQueries; ++q) {
      if (q >= part.queries) break;
      const float4 query = *(device const float4*)(queries + q * query_floats() + channel);
      sums[q] += dot(key, query);
    }
  }
#pragma unroll
  for (uint q = 0; q < kGroupQueries; ++q) {
    if (q >= part.queries) break;
    float score = sums[q];
    if (kKeyBits != kHalfBits) {
      device const float* centre = queries + q * query_floats() + kHeadSize;
      float offset = 0.0f;
      for (uint i = row; i < kHeadSize; i += kSimdLanes) offset += centre[i] * phases[i];
      offset = simd_sum(offset);
      const bool is_opening = tile * kTileRows + row < part.opening;
      score = score * row_scale(keys, true, row) + (is_opening ? centre[kHeadSize] : offset);
    }
    scores[q * kPartRows + tile * kTileRows + row] = score;
  }
}

// A SIMD group replaces one query's scores by softmax shares times the values' scales, and by 0
// from row `visible` on.
inline void weigh_scores(thread const Part& part, uint visible, uint lane,
                         threadgroup float* scores, device float* trailer) {
  float largest = -INFINITY;
  for (uint row = lane; row < visible; row += kSimdLanes) largest = fmax(largest, scores[row]);
  largest = simd_max(largest);
  float opening_sum = 0.0f;
  float sum = 0.0f;
  for (uint tile = 0; tile < part.tiles; ++tile) {
    const uint row = tile * kTileRows + lane;
    float share = 0.0f;
    if (row < visible) {
      share = exp2(scores[row] - largest);
      sum += share;
      if (row < part.opening) opening_sum += share;
      if (kValueBits != kHalfBits) {
        share *= row_scale(tile_words(part, tile), false, lane);
      }
    }
    scores[row] = share;
  }
  sum = simd_sum(sum);
  opening_sum = simd_sum(opening_sum);
  if (lane == 0) {
    trailer[0] = largest;
    trailer[1] = sum;
    trailer[2] = opening_sum;
  }
}

// A SIMD group sums an eighth of the channels. If that is fewer than its lanes, they also share out
// the tiles.
inline void sum_values(thread const Part& part, uint simd_index, uint lane,
                       threadgroup const float* levels, threadgroup const float* shares,
                       device float* out, uint out_stride) {
  const uint channels = kHeadSize / kPartTiles;
  const uint channel = simd_index * channels + lane % channels;
  const Slab slab = find_slab(part, false, channel / kSlabLanes);
  float sums[kGroupQueries] = {};
  for (uint tile = lane / channels; tile < part.tiles; tile += kSimdLanes / channels) {
    device const uint* words = tile_words(part, tile);
    for (uint quad = 0; quad < kSlabQuads; ++quad) {
      const float4 value = kValueBits == kHalfBits
                               ? four_halves(words + key_side_words(), 4 * quad * kHeadSize + channel,
                                             kHeadSize)
                               : quad_levels(words, slab, channel % kSlabLanes, quad, levels);
#pragma unroll
      for (uint q = 0; q < kGroupQueries; ++q) {
        if (q >= part.queries) break;
        const float4 share =
            *(threadgroup const float4*)(shares + q * kPartRows + tile * kTileRows + 4 * quad);
        // A row that the query does not see may hold halves that are not numbers.
        sums[q] += dot(share, kValueBits == kHalfBits
                                   ? select(value, float4(0.0f), share == float4(0.0f))
                                   : value);
      }
    }
  }
#pragma unroll
  for (uint q = 0; q < kGroupQueries; ++q) {
    if (q >= part.queries) break;
    float sum = sums[q];
    for (uint stride = channels; stride < kSimdLanes; stride *= 2) {
      sum += simd_shuffle_xor(sum, ushort(stride));
    }
    if (lane < channels) out[q * out_stride + channel] = sum;
  }
}

// The grid is (parts, groups of queries, KV heads). `partials` is [query][part].
kernel void attend_parts(constant LayerArguments& args [[buffer(0)]],
                         constant Tables& tables [[buffer(1)]],
                         device const float* prepared [[buffer(2)]],
                         device const float* block_phases [[buffer(3)]],
                         device const uint* places [[buffer(4)]],
                         device const uint* kv [[buffer(5)]],
                         device const uint* elsewhere [[buffer(6)]],
                         device const uint* head_bands [[buffer(7)]],
                         device const uint* recent [[buffer(8)]],
                         device float* partials [[buffer(9)]],
                         threadgroup float* levels [[threadgroup(0)]],
                         threadgroup float* scores [[threadgroup(1)]],
                         uint3 group [[threadgroup_position_in_grid]],
                         uint simd_index [[simdgroup_index_in_threadgroup]],
                         uint lane [[thread_index_in_simdgroup]]) {
  const uint sharing = args.heads / args.kv_heads;
  const uint first = group.y * kGroupQueries;
  const uint count = min(args.tokens * sharing - first, kGroupQueries);
  const bool is_recent = is_banded() && group.x + 1 == args.parts;
  const uint origin = is_recent ? args.own_end : group.x * kPartRows;
  const uint last_position = args.first_position + (first + count - 1) / sharing;
  if (last_position < origin) return;
  const uint most_rows = is_recent ? kPartRows : min(args.own_end - origin, kPartRows);
  const uint block = origin / kTileRows;
  const Part part = {kv,
                     elsewhere,
                     places + group.z * args.table_stride + block,
                     min(last_position - origin, most_rows - 1) / kTileRows + 1,
                     count,
                     max(args.opening, origin) - origin,
                     is_recent,
                     recent,
                     group.z,
                     block,
                     bands_of(head_bands, group.z, is_recent || !is_banded())};
  const uint number = group.z * args.tokens * sharing + first;
  const uint out_stride = args.parts * part_floats();
  device float* out = partials + number * out_stride + group.x * part_floats();

  copy_levels(tables, simd_index * kSimdLanes + lane, levels);
  threadgroup_barrier(mem_flags::mem_threadgroup);

  if (simd_index < part.tiles) {
    score_tile(part, simd_index, lane, prepared + number * query_floats(),
               block_phases + (block + simd_index) * kHeadSize, levels, scores);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  for (uint q = simd_index; q < count; q += kPartTiles) {
    const uint end = args.first_position + (first + q) / sharing + 1;
    weigh_scores(part, min(max(end, origin) - origin, most_rows), lane, scores + q * kPartRows,
                 out + q * out_stride + kHeadSize);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  sum_values(part, simd_index, lane, levels, scores, out, out_stride);
}

// Merges a query's parts, rotates the sum back and undoes the values' conditioning.
// The grid is (heads, tokens), of one SIMD group each.
kernel void merge_parts(constant LayerArguments& args [[buffer(0)]],
                        device const float* partials [[buffer(1)]],
                        device const float* mean [[buffer(2)]],
                        device const float* first [[buffer(3)]],
                        device const float* gain [[buffer(4)]],
                        device const uchar* order [[buffer(5)]],
                        device float* attended [[buffer(6)]],
                        uint3 group [[threadgroup_position_in_grid]],
                        uint lane [[thread_index_in_simdgroup]]) {
  device const float* own =
      partials + query_number(args, group.x, group.y) * args.parts * part_floats();
  const bool has_bands = kValueBits == kBandedBits;
  const uint parts = has_bands ? args.parts : (args.first_position + group.y) / kPartRows + 1;
  float largest = -INFINITY;
  for (uint part = lane; part < parts; part += kSimdLanes) {
    largest = fmax(largest, own[part * part_floats() + kHeadSize]);
  }
  largest = simd_max(largest);

  Slice sums = {};
  float total = 0.0f;
  float opening_total = 0.0f;
  for (uint part = 0; part < parts; ++part) {
    device const float* next = own + part * part_floats();
    const float share = exp2(next[kHeadSize] - largest);
    total += share * next[kHeadSize + 1];
    opening_total += share * next[kHeadSize + 2];
    for (uint i = 0; i < pair_count(); ++i) {
      sums.pairs[i] = sums.pairs[i] + load_pair(next, i, lane) * share;
    }
  }
  for (uint i = 0; i < pair_count(); ++i) sums.pairs[i] = sums.pairs[i] * (1.0f / total);

  device float* out = attended + (group.y * args.heads + group.x) * kHeadSize;
  if (kValueBits == kHalfBits) {
    for (uint i = 0; i < pair_count(); ++i) store_pair(out, i, lane, sums.pairs[i]);
    return;
  }
  if (has_bands) {
    mix_bands(sums, lane);
  } else {
    invert_rotation(sums, args, lane);
  }
  const uint head = group.x / (args.heads / args.kv_heads) * kHeadSize;
  const float first_share = opening_total / total;
  for (uint i = 0; i < 2 * pair_count(); ++i) {
    const uint place = i % 2 == 0 ? first_place(i / 2, lane) : second_place(i / 2, lane);
    const uint channel = has_bands ? order[head + place] : place;
    const float sum = i % 2 == 0 ? sums.pairs[i / 2].x : sums.pairs[i / 2].y;
    const float centre = mean[head + channel];
    out[channel] = sum / gain[head + channel] + centre + (first[head + channel] - centre) * first_share;
  }
}
