// The encoder of banded tiles, as codecs/bands.hpp has it. A threadgroup owns one side of one copy
// of a tile: the layer's own, or the recent window's.
#include "encode.metal"

// One side of one KV head, as the model file conditions it.
struct BandTables {
  device const float* centre;
  device const float* gain;
  device const uchar* order;
  device const float* harm;
};

// The centred and amplified channel that belongs at `place`. `phases` turn a key's centre.
inline float conditioned_at(thread const BandTables& head, device const float* source, bool turns,
                            device const float* phases, uint place) {
  const uint channel = head.order[place];
  float centre = head.centre[channel];
  if (turns) {
    const uint first = channel % (kHeadSize / 2);
    const uint second = first + kHeadSize / 2;
    const float2 pair = turned(float2(head.centre[first], head.centre[second]),
                               float2(phases[first], phases[second]));
    centre = channel == first ? pair.x : pair.y;
  }
  return (source[channel] - centre) * head.gain[channel];
}

// How much each of a lane's channels counts in a fit.
inline Slice band_weights(device const float* harm, uint lane) {
  float most = 0.0f;
  for (uint band = 0; band < band_count(); ++band) most = fmax(most, harm[band]);
  Slice weights = {};
  for (uint i = 0; i < pair_count(); ++i) {
    weights.pairs[i] = float2(harm[first_place(i, lane) / kSlabLanes] / most,
                              harm[second_place(i, lane) / kSlabLanes] / most);
  }
  return weights;
}

inline uint band_code(constant Tables& tables, Bands widths, uint place, float value, float gain) {
  const uint bits = band_width(widths, place / kSlabLanes);
  return code_in(tables.band_books[bits], bits, value, gain);
}

inline float band_level(constant Tables& tables, Bands widths, uint place, float value,
                        float gain) {
  const uint bits = band_width(widths, place / kSlabLanes);
  return tables.band_books[bits].levels[band_code(tables, widths, place, value, gain)];
}

inline uint scale_byte(float scale) {
  return uint(fmin(256.0f * (scale / (1.0f + scale)) + 0.5f, 255.0f));
}

// What a row's codes are looked up with, and its scale's byte.
struct BandFit {
  float gain;
  uint scale;
};

inline BandFit fit_widest(constant Tables& tables, thread const Slice& y) {
  const uint scale = scale_byte(largest_magnitude(y) / tables.band_books[6].levels[31]);
  return {scale > 0 ? 2.0f / band_scale(scale) : 0.0f, scale};
}

inline BandFit fit_bands(constant Tables& tables, Bands widths, bool is_key, thread const Slice& y,
                         thread const Slice& weights, float energy, uint lane) {
  float y_dot_y = 0.0f;
  float all_weights = 0.0f;
  for (uint i = 0; i < pair_count(); ++i) {
    y_dot_y += dot(y.pairs[i] * weights.pairs[i], y.pairs[i]);
    all_weights += weights.pairs[i].x + weights.pairs[i].y;
  }
  y_dot_y = simd_sum(y_dot_y);
  const float mean_square =
      fmax(energy / float(kHeadSize), tables.band_weighted_share * y_dot_y / simd_sum(all_weights));
  const float unstretched = fmax(sqrt(mean_square) / tables.band_books[1].unit, 1e-12f);
  BandFit best = {0.0f, 0};
  float best_merit = 0.0f;
  for (uint trial = 0; trial < 3; ++trial) {
    const float gain = 2.0f * tables.band_stretches[trial] / unstretched;
    float2 fit = float2(0.0f);  // <y, c> and <c, c>
    for (uint i = 0; i < pair_count(); ++i) {
      const float2 c =
          float2(band_level(tables, widths, first_place(i, lane), y.pairs[i].x, gain),
                 band_level(tables, widths, second_place(i, lane), y.pairs[i].y, gain));
      fit = fit + float2(dot(y.pairs[i], c * weights.pairs[i]), dot(c, c * weights.pairs[i]));
    }
    fit = simd_sum(fit);
    const float merit = fit.x / sqrt(fit.y);
    if (merit > best_merit) {
      best_merit = merit;
      best = {gain, scale_byte(is_key ? y_dot_y / fit.x : sqrt(y_dot_y / fit.y))};
    }
  }
  return best;
}

// The grid is (2 copies, KV heads, 2 sides). All the positions are of one tile.
kernel void encode_bands(constant LayerArguments& args [[buffer(0)]],
                         constant Tables& tables [[buffer(1)]],
                         device const float* keys [[buffer(2)]],
                         device const float* values [[buffer(3)]],
                         device const float* key_mean [[buffer(4)]],
                         device const float* key_first [[buffer(5)]],
                         device const float* key_gain [[buffer(6)]],
                         device const uchar* key_order [[buffer(7)]],
                         device const float* key_harm [[buffer(8)]],
                         device const float* value_mean [[buffer(9)]],
                         device const float* value_first [[buffer(10)]],
                         device const float* value_gain [[buffer(11)]],
                         device const uchar* value_order [[buffer(12)]],
                         device const float* value_harm [[buffer(13)]],
                         device const float* block_phases [[buffer(14)]],
                         device const uint* places [[buffer(15)]],
                         device const uint* head_bands [[buffer(16)]],
                         device uint* kv [[buffer(17)]],
                         device uint* recent [[buffer(18)]],
                         device atomic_uint* not_finite [[buffer(19)]],
                         threadgroup uchar* codes [[threadgroup(0)]],
                         uint3 group [[threadgroup_position_in_grid]],
                         uint simd_index [[simdgroup_index_in_threadgroup]],
                         uint lane [[thread_index_in_simdgroup]]) {
  const uint block = args.first_position / kTileRows;
  const RowRange rows = {args.first_position % kTileRows,
                         args.first_position % kTileRows + args.tokens};
  const bool is_recent = group.x == 1;
  const bool is_key = group.z == 0;
  const uint head = group.y * kHeadSize;
  const HeadBands both = bands_of(head_bands, group.y, is_recent);
  const Bands widths = is_key ? both.keys : both.values;
  device uint* tile = is_recent ? recent + recent_place(group.y, block)
                                : kv + 2 * places[group.y * args.table_stride + block];
  device const float* mean = (is_key ? key_mean : value_mean) + head;
  device const float* first = (is_key ? key_first : value_first) + head;
  BandTables own = {mean, (is_key ? key_gain : value_gain) + head,
                    (is_key ? key_order : value_order) + head,
                    (is_key ? key_harm : value_harm) + group.y * band_count()};
  const Slice weights = band_weights(own.harm, lane);

  for (uint row = rows.begin + simd_index; row < rows.end; row += kGroupSimds) {
    const bool is_opening = block * kTileRows + row < args.opening;
    device const float* source =
        (is_key ? keys : values) + head + (row - rows.begin) * args.kv_heads * kHeadSize;
    device const float* phases = block_phases + block * kHeadSize;
    own.centre = is_opening ? first : mean;
    const bool turns = is_key && !is_opening;
    Slice y = {};
    for (uint i = 0; i < pair_count(); ++i) {
      y.pairs[i] = float2(conditioned_at(own, source, turns, phases, first_place(i, lane)),
                          conditioned_at(own, source, turns, phases, second_place(i, lane)));
    }
    mix_bands(y, lane);
    float energy = squared_length(y);
    if (!isfinite(energy)) {
      atomic_store_explicit(not_finite, 1u, memory_order_relaxed);
      y = {};
      energy = 0.0f;
    }
    const BandFit fit = is_recent ? fit_widest(tables, y)
                                  : fit_bands(tables, widths, is_key, y, weights, energy, lane);
    for (uint i = 0; i < pair_count(); ++i) {
      const uint a = first_place(i, lane);
      const uint b = second_place(i, lane);
      codes[row * kHeadSize + a] = uchar(band_code(tables, widths, a, y.pairs[i].x, fit.gain));
      codes[row * kHeadSize + b] = uchar(band_code(tables, widths, b, y.pairs[i].y, fit.gain));
    }
    if (lane == 0) ((device uchar*)tile)[band_scale_place(is_key, row)] = uchar(fit.scale);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  const uint word = simd_index * kSimdLanes + lane;  // no slab has as many words as there are threads
  for (uint band = 0; band < band_count(); ++band) {
    const uint bits = band_width(widths, band);
    if (word >= bits * kSlabLanes) continue;
    pack_word(tile + band_slab_words(both, is_key, band), band, word, bits, is_key, rows, codes);
  }
}
