// One seeded layer of attention through the accelerator interface, compared with the scalar
// backend.
#pragma once

#include <string>
#include <vector>

#include "backends/accelerator.hpp"
#include "runtime/base/status.hpp"

namespace thimble::tools {

struct AttentionCase {
  uint32_t head_size = 64;
  core::Widths widths;  // with kBandedWidths, each head has seeded bands
  uint32_t group = 1;   // query heads for each KV head
  uint32_t kv_heads = 1;
  uint32_t length = 1;
  uint32_t batch = 1;
  // Positions that the scalar backend wrote, as after a cache hit: whole blocks in a file, and the
  // rest in the first block of the arena. Below `length`.
  uint32_t reused = 0;

  [[nodiscard]] std::string name() const;
};

// Root mean squares of the difference, relative to that of `expected`. Infinite if one is not
// finite.
struct Deviation {
  double overall = 0;
  double worst_row = 0;

  [[nodiscard]] bool within(const Deviation& limit) const {
    return overall <= limit.overall && worst_row <= limit.worst_row;
  }
};
Deviation deviation(std::span<const float> expected, std::span<const float> found, size_t row_size);

// The scalar backend rounds queries and softmax weights to integers, which a device need not.
inline constexpr Deviation kAttentionTolerance = {0.03, 0.08};
inline constexpr double kEncodingTolerance = 0.02;

// Two encoders may break a near tie differently, and then give other codes that are as good. So
// the encoder is judged by its error, and attention is compared over the same tiles.
struct Comparison {
  // The most by which a stored row's relative error exceeds that of the scalar backend's.
  double encoding = 0;
  Deviation outputs;  // a row is one head of one token
  bool same_bits = false;

  [[nodiscard]] bool within_tolerance() const {
    return encoding <= kEncodingTolerance && outputs.within(kAttentionTolerance);
  }
};

// Stores every position, and attends with the first batch, the last one and two single tokens.
core::Status compare_with_scalar(core::Accelerator& device, const AttentionCase& c,
                                 Comparison& result);

}  // namespace thimble::tools
