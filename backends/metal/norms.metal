// The small operations that no product or attention kernel absorbs: RMS norms, RoPE and the
// rotation of a matrix's input.
#include "common.metal"

// If the mean square overflows the result is not finite, and not a silent zero.
inline float norm_gain(float squares, constant NormArguments& args) {
  const float mean_square = squares / float(args.size);
  return isfinite(mean_square) ? 1.0f / sqrt(mean_square + args.epsilon) : mean_square;
}

// The grid has a threadgroup for each token.
kernel void normalise_rows(constant NormArguments& args [[buffer(0)]],
                           device const float* weights [[buffer(1)]],
                           device const float* inputs [[buffer(2)]],
                           device float* outputs [[buffer(3)]],
                           threadgroup float* subtotals [[threadgroup(0)]],
                           uint3 group [[threadgroup_position_in_grid]],
                           uint simd_index [[simdgroup_index_in_threadgroup]],
                           uint lane [[thread_index_in_simdgroup]]) {
  const uint first = simd_index * kSimdLanes + lane;
  const uint threads = kGroupSimds * kSimdLanes;
  device const float* row = inputs + group.x * args.size;
  float squares = 0.0f;
  for (uint i = first; i < args.size; i += threads) squares += row[i] * row[i];
  squares = simd_sum(squares);
  if (lane == 0) subtotals[simd_index] = squares;
  threadgroup_barrier(mem_flags::mem_threadgroup);

  squares = 0.0f;
  for (uint i = 0; i < kGroupSimds; ++i) squares += subtotals[i];
  const float gain = norm_gain(squares, args);
  for (uint i = first; i < args.size; i += threads) {
    outputs[group.x * args.size + i] = row[i] * gain * weights[i];
  }
}

// As codecs/input_rotation.hpp defines it, in place. kHeadSize is the size of a group of channels.
// The grid is (groups of channels, tokens), of one SIMD group each.
kernel void rotate_inputs(constant NormArguments& args [[buffer(0)]],
                          device const float* gains [[buffer(1)]],
                          device float* rows [[buffer(2)]],
                          uint3 group [[threadgroup_position_in_grid]],
                          uint lane [[thread_index_in_simdgroup]]) {
  device float* channels = rows + group.y * args.size + group.x * kHeadSize;
  Slice v = {};
  v.pairs[0] = load_pair(channels, 0, lane) * load_pair(gains + group.x * kHeadSize, 0, lane);
  hadamard(v, lane);
  store_pair(channels, 0, lane, v.pairs[0]);
}

// Normalises queries or keys in place, if the model does, and applies RoPE.
// The grid is (heads, tokens), of one SIMD group each.
kernel void turn_heads(constant NormArguments& args [[buffer(0)]],
                       device const float* weights [[buffer(1)]],
                       device const float* phases [[buffer(2)]],
                       device float* heads [[buffer(3)]],
                       uint3 group [[threadgroup_position_in_grid]],
                       uint3 groups [[threadgroups_per_grid]],
                       uint lane [[thread_index_in_simdgroup]]) {
  device float* head = heads + (group.y * groups.x + group.x) * kHeadSize;
  Slice v = {};
  for (uint i = 0; i < pair_count(); ++i) v.pairs[i] = load_pair(head, i, lane);
  if (args.size != 0) {
    const float gain = norm_gain(squared_length(v), args);
    for (uint i = 0; i < pair_count(); ++i) {
      v.pairs[i] = v.pairs[i] * gain * load_pair(weights, i, lane);
    }
  }
  for (uint i = 0; i < pair_count(); ++i) {
    store_pair(head, i, lane, turned(v.pairs[i], load_pair(phases + group.y * kHeadSize, i, lane)));
  }
}
