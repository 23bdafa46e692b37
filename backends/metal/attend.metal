// Attention straight from the tiles, for one token or a batch. docs/kv-format.md has the algebra.
//
// The context is cut into parts of 256 positions. A threadgroup takes one part of one KV head for a
// group of up to 16 queries, which are numbered token by token, and decodes each code once for all
// of them. The cuts are at fixed positions, so a result does not depend on the batch.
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
                            device float* prepared [[buffer(5)]],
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
    apply_rotation(q, args, lane);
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
};

inline device const uint* tile_words(thread const Part& part, uint tile) {
  const uint place = part.places[tile];
  return ((place & kElsewhere) != 0 ? part.elsewhere : part.kv) + 2 * (place & ~kElsewhere);
}

inline float row_scale(device const uint* side, uint row) {
  return as_type<float>(uint(((device const ushort*)side)[row]) << 16);
}

inline float4 quad_levels(device const uint* side, uint bits, uint slab, uint lane, uint quad,
                          threadgroup const float* levels) {
  const uint codes = quad_codes(side + kScaleWords + slab * bits * kSlabLanes, bits, lane, quad);
  if (bits == 8) return float4(as_type<char4>(codes));
  const uchar4 code = as_type<uchar4>(codes);
  return float4(levels[code.x], levels[code.y], levels[code.z], levels[code.w]);
}

inline float4 four_halves(device const uint* side, uint first, uint stride) {
  device const half* at = (device const half*)side + first;
  return float4(float(at[0]), float(at[stride]), float(at[2 * stride]), float(at[3 * stride]));
}

// A SIMD group scores one tile, with a lane for each row.
inline void score_tile(thread const Part& part, uint tile, bool is_start, uint row,
                       device const float* queries, device const float* phases,
                       threadgroup const float* levels, threadgroup float* scores) {
  device const uint* keys = tile_words(part, tile);
  float sums[kGroupQueries] = {};
  for (uint channel = 0; channel < kHeadSize; channel += 4) {
    const uint slab = row / kSlabLanes * (kHeadSize / 32) + channel / 32;
    const float4 key = kKeyBits == kHalfBits
                           ? four_halves(keys, channel * kTileRows + row, kTileRows)
                           : quad_levels(keys, kKeyBits, slab, row % kSlabLanes,
                                         channel / 4 % kSlabQuads, levels);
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
      score = score * row_scale(keys, row) + (is_start && row == 0 ? centre[kHeadSize] : offset);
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
  if (lane == 0) trailer[2] = scores[0];
  float sum = 0.0f;
  for (uint tile = 0; tile < part.tiles; ++tile) {
    const uint row = tile * kTileRows + lane;
    float share = 0.0f;
    if (row < visible) {
      share = exp2(scores[row] - largest);
      sum += share;
      if (kValueBits != kHalfBits) {
        share *= row_scale(tile_words(part, tile) + key_side_words(), lane);
      }
    }
    scores[row] = share;
  }
  sum = simd_sum(sum);
  if (lane == 0) {
    trailer[0] = largest;
    trailer[1] = sum;
  }
}

// A SIMD group sums an eighth of the channels. If that is fewer than its lanes, they also share out
// the tiles.
inline void sum_values(thread const Part& part, uint simd_index, uint lane,
                       threadgroup const float* levels, threadgroup const float* shares,
                       device float* out, uint out_stride) {
  const uint channels = kHeadSize / kPartTiles;
  const uint channel = simd_index * channels + lane % channels;
  float sums[kGroupQueries] = {};
  for (uint tile = lane / channels; tile < part.tiles; tile += kSimdLanes / channels) {
    device const uint* values = tile_words(part, tile) + key_side_words();
    for (uint quad = 0; quad < kSlabQuads; ++quad) {
      const float4 value = kValueBits == kHalfBits
                               ? four_halves(values, 4 * quad * kHeadSize + channel, kHeadSize)
                               : quad_levels(values, kValueBits, channel / kSlabLanes,
                                             channel % kSlabLanes, quad, levels);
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
                         device float* partials [[buffer(7)]],
                         threadgroup float* levels [[threadgroup(0)]],
                         threadgroup float* scores [[threadgroup(1)]],
                         uint3 group [[threadgroup_position_in_grid]],
                         uint simd_index [[simdgroup_index_in_threadgroup]],
                         uint lane [[thread_index_in_simdgroup]]) {
  const uint sharing = args.heads / args.kv_heads;
  const uint first = group.y * kGroupQueries;
  const uint count = min(args.tokens * sharing - first, kGroupQueries);
  const uint origin = group.x * kPartRows;
  const uint last_position = args.first_position + (first + count - 1) / sharing;
  if (last_position < origin) return;
  const uint block = group.x * kPartTiles;
  const Part part = {kv, elsewhere, places + group.z * args.table_stride + block,
                     min((last_position - origin) / kTileRows + 1, kPartTiles), count};
  const uint number = group.z * args.tokens * sharing + first;
  const uint out_stride = args.parts * part_floats();
  device float* out = partials + number * out_stride + group.x * part_floats();

  const uint index = simd_index * kSimdLanes + lane;
  const uint bits = index < kBookLevels ? kKeyBits : kValueBits;
  if (index < 2 * kBookLevels && bits < 8) {
    levels[index] = tables.books[bits].levels[index % kBookLevels];
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  if (simd_index < part.tiles) {
    score_tile(part, simd_index, block + simd_index == 0, lane, prepared + number * query_floats(),
               block_phases + (block + simd_index) * kHeadSize, levels, scores);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  for (uint q = simd_index; q < count; q += kPartTiles) {
    const uint end = args.first_position + (first + q) / sharing + 1;
    weigh_scores(part, min(max(end, origin) - origin, kPartRows), lane, scores + q * kPartRows,
                 out + q * out_stride + kHeadSize);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  sum_values(part, simd_index, lane, levels + kBookLevels, scores, out, out_stride);
}

// Merges a query's parts, rotates the sum back and undoes the values' conditioning.
// The grid is (heads, tokens), of one SIMD group each.
kernel void merge_parts(constant LayerArguments& args [[buffer(0)]],
                        device const float* partials [[buffer(1)]],
                        device const float* mean [[buffer(2)]],
                        device const float* first [[buffer(3)]],
                        device const float* gain [[buffer(4)]],
                        device float* attended [[buffer(5)]],
                        uint3 group [[threadgroup_position_in_grid]],
                        uint lane [[thread_index_in_simdgroup]]) {
  device const float* own =
      partials + query_number(args, group.x, group.y) * args.parts * part_floats();
  const uint parts = (args.first_position + group.y) / kPartRows + 1;
  float largest = -INFINITY;
  for (uint part = lane; part < parts; part += kSimdLanes) {
    largest = fmax(largest, own[part * part_floats() + kHeadSize]);
  }
  largest = simd_max(largest);

  Slice sums = {};
  float total = 0.0f;
  for (uint part = 0; part < parts; ++part) {
    device const float* next = own + part * part_floats();
    const float share = exp2(next[kHeadSize] - largest);
    total += share * next[kHeadSize + 1];
    for (uint i = 0; i < pair_count(); ++i) {
      sums.pairs[i] = sums.pairs[i] + load_pair(next, i, lane) * share;
    }
  }
  for (uint i = 0; i < pair_count(); ++i) sums.pairs[i] = sums.pairs[i] * (1.0f / total);

  if (kValueBits != kHalfBits) {
    invert_rotation(sums, args, lane);
    const uint head = group.x / (args.heads / args.kv_heads) * kHeadSize;
    const float first_share = exp2(own[kHeadSize + 2] - largest) / total;
    for (uint i = 0; i < pair_count(); ++i) {
      const float2 centre = load_pair(mean + head, i, lane);
      sums.pairs[i] = sums.pairs[i] / load_pair(gain + head, i, lane) + centre +
                      (load_pair(first + head, i, lane) - centre) * first_share;
    }
  }
  device float* out = attended + (group.y * args.heads + group.x) * kHeadSize;
  for (uint i = 0; i < pair_count(); ++i) store_pair(out, i, lane, sums.pairs[i]);
}
