// The rotation of a matrix's input, which lets its weights take few bits.
//
// With g the gains and H the hadamard_groups of the channels, a product W x is made as
// V (H (g * x)). The file holds V. Neither V nor the rotated input has channels that stand out, so
// both round well. docs/weights.md says how `pack` chooses the gains.
#pragma once

#include <span>

#include "codecs/numeric.hpp"

namespace thimble::core {

inline constexpr size_t kRotatedChannels = 64;

// The gains of a layer's four inputs. Those of an input that is not rotated are empty.
struct InputGains {
  std::span<const float> mixer;   // of every matrix that reads the layer's first norm
  std::span<const float> output;  // of the matrix after the attention or the recurrence
  std::span<const float> ffn;     // of `gate` and `up`
  std::span<const float> down;
};

// Turns a row of V into that row of W. Does nothing if there are no gains.
inline void restore_row(std::span<const float> gains, std::span<float> row) {
  hadamard_groups(row.first(gains.size()), kRotatedChannels);
  for (size_t i = 0; i < gains.size(); ++i) row[i] = flush_tiny(row[i] * gains[i]);
}

}  // namespace thimble::core
