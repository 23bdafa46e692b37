// What lies between a head's vectors and the kernels: conditions keys and values and writes them,
// and makes queries and outputs that undo the conditioning. docs/kv-format.md has the algebra.
#pragma once

#include <span>

#include "backends/backend.hpp"

namespace thimble::core {

// What is done to the keys, or the values, of a layer before they are encoded: [KV head][channel].
struct Conditioning {
  std::span<const float> mean, first, gain;

  // For banded tiles. These three are empty if the model has no such tables.
  std::span<const float> band_gain;  // in place of `gain`, and with the rotation's signs
  std::span<const uint8_t> order;    // the channels of the first band, then of the second, ...
  std::span<const float> band_harm;  // [KV head][band]
};

// A banded layer keeps its newest two blocks a second time, with every band at the widest. A query
// reads the positions from `start` on from there, and only the earlier ones from its own tiles.
struct RecentWindow {
  static constexpr uint32_t kBlocks = 2;

  std::byte* tiles = nullptr;  // [KV head][block mod kBlocks]; null if the layer is not banded
  uint32_t start = 0;

  [[nodiscard]] std::byte* tile(uint32_t head_size, uint32_t head, uint32_t block) const {
    const size_t place = size_t{head} * kBlocks + block % kBlocks;
    return tiles + place * TileFormat::widest_bands(head_size).bytes();
  }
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
  TileFormat format;  // without its bands, which differ from head to head
  Conditioning keys, values;
  const float* block_phases = nullptr;  // rope_phases of the first position of each block
  std::span<const TileBands> bands;     // of each KV head, if the layer is banded
  RecentWindow recent;                  // for the queries of one block
  // Models park their spare attention on position 0, which is unlike any other and so has the
  // centre `first`. If a text starts with one token several times, the model computes the same for
  // each. They are its opening: this many positions, which all have that centre.
  uint32_t opening = 1;

  [[nodiscard]] TileFormat format_of(uint32_t head) const {
    return {format.head_size, format.widths, bands.empty() ? TileBands{} : bands[head]};
  }
  [[nodiscard]] const float* phases(uint32_t block) const {
    return block_phases + size_t{block} * format.head_size;
  }

  // Asks for what `write` is about to need, which no cache holds from one token to the next.
  void prefetch(Side side, uint32_t head, uint32_t position, const std::byte* tile) const;

  // Writes a key (after RoPE) or a value, into the recent window too if there is one. False if it
  // is not finite.
  [[nodiscard]] bool write(Side side, uint32_t head, uint32_t position, const float* vector,
                           std::byte* tile) const;

  // `source` is after RoPE. The caller sets which positions the query sees.
  [[nodiscard]] Query prepare(uint32_t head, const float* source, const QueryMemory& memory) const;

  // Turns the merged segments into the head's output, and spoils `sums`.
  void finish(uint32_t head, const Partial& total, float* sums, float* out) const;

  // Of queries that see up to `end`: how far they read the layer's own tiles.
  [[nodiscard]] uint32_t own_tiles_end(uint32_t end) const {
    return format.is_banded() ? recent.start : end;
  }
  // What they read from there on, if the layer is banded.
  [[nodiscard]] Segment recent_segment(uint32_t head) const;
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
  total.first_score = joint_score(total.first_score, next.first_score);
  total.sum = total.sum * old_factor + next.sum * new_factor;
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i] = flush_tiny(sums[i] * old_factor + next_sums[i] * new_factor);
  }
}

}  // namespace thimble::core
