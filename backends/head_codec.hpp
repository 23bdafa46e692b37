// What lies between a head's vectors and the kernels: conditions keys and values and writes them,
// and makes queries and outputs that undo the conditioning. docs/kv-format.md has the algebra.
#pragma once

#include <span>

#include "backends/backend.hpp"

namespace thimble::core {

// What is done to the keys, or the values, of a layer before they are encoded: [KV head][channel].
struct Conditioning {
  std::span<const float> mean, first, gain;
};

// What a prepared query points to. Each has head_size elements.
struct QueryMemory {
  float* values;
  float* centre;
  int8_t* codes;
};

struct LayerCodec {
  const Backend* backend = nullptr;  // of the processor
  const turboquant::Rotation* rotation = nullptr;
  TileFormat format;
  Conditioning keys, values;
  const float* block_phases = nullptr;  // rope_phases of the first position of each block

  [[nodiscard]] const float* phases(uint32_t block) const {
    return block_phases + size_t{block} * format.head_size;
  }

  // Asks for the tables of one side of a head, which no cache holds from one token to the next.
  void prefetch(Side side, uint32_t head) const;

  // Writes a key (after RoPE) or a value. False if it is not finite.
  [[nodiscard]] bool write(Side side, uint32_t head, uint32_t position, const float* vector,
                           std::byte* tile) const;

  // `source` is after RoPE. The caller sets which positions the query sees.
  [[nodiscard]] Query prepare(uint32_t head, const float* source, const QueryMemory& memory) const;

  // Turns the merged segments into the head's output, and spoils `sums`. `from_start` is whether
  // the first of them began at position 0.
  void finish(uint32_t head, const Partial& total, bool from_start, float* sums, float* out) const;
};

// Folds the next segment into the total of those before it.
inline void merge_segment(bool is_first, const Partial& next, const float* next_sums,
                          Partial& total, std::span<float> sums) {
  if (is_first) {
    total = next;
    std::copy_n(next_sums, sums.size(), sums.begin());
    return;
  }
  const float max = std::max(total.max, next.max);
  const float old_factor = exp2(total.max - max);
  const float new_factor = exp2(next.max - max);
  total.max = max;
  total.sum = total.sum * old_factor + next.sum * new_factor;
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = flush_tiny(sums[i] * old_factor + next_sums[i] * new_factor);
  }
}

}  // namespace thimble::core
