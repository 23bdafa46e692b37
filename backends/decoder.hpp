// A batch of tokens through a plain decoder, as an accelerator takes it. Every layer is
//
//   x += output(attend(rope(query(n)), rope(key(n)), value(n))),  where n = rms_norm(x)
//   x += down(activation(gate(n)) * up(n)),                       where n = rms_norm(x)
//
// An input that has gains is rotated before its products.
// Every matrix and every vector of weights lies in DeviceNeeds::weights.
#pragma once

#include <span>

#include "backends/accelerator.hpp"

namespace thimble::core {

struct DecoderProjection {
  Matrix matrix;
  std::span<const float> bias;  // may be empty, as may the next
  std::span<const float> norm;  // of each head of the queries or the keys, before RoPE
};

struct DecoderLayer {
  std::span<const float> attention_norm, ffn_norm;
  DecoderProjection query, key, value, output;
  Matrix gate, up, down;
  InputGains gains;
  LayerCodec codec;
};

struct DecoderJob {
  const void* user = nullptr;
  DecoderLayer (*layer)(const void* user, uint32_t index) = nullptr;
  std::span<const float> output_norm;
  Matrix output;
  std::span<const float> output_gains;
  float norm_epsilon = 0;
  Activation activation = kSilu;

  Range positions;
  const float* embedded = nullptr;  // [token][hidden size]
  const float* phases = nullptr;    // rope_phases of each token

  // All the tiles of a block move together: while the first stays where it is, so do the others.
  TileTable tiles;
  // Holds every tile that is not in DeviceMemory::kv. It is the same mapping of the same file for
  // as long as the epoch is the same, so a device can share it and need not copy it.
  std::span<const std::byte> file_tiles;
  uint64_t file_epoch = 0;

  uint32_t logit_rows = 0;  // of the last tokens
  float* logits = nullptr;
};

}  // namespace thimble::core
