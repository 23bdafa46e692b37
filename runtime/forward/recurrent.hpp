// The sublayers that keep a state in place of keys and values, up to their output matrix: Qwen3.5's
// Gated DeltaNet and LFM2's gated short convolution. A run's tokens go through the state one at a
// time, so a long run gives the same bits as short ones.
#pragma once

#include "runtime/forward/batch.hpp"
#include "runtime/forward/products.hpp"

namespace thimble::core {

// The products of a layer's `input`, `output_gate`, `decay` and `strength` matrices. The layer's
// output then replaces the second.
struct RecurrentRows {
  Rows inputs, mixed, decays, strengths;
};

class RecurrentLayer {
 public:
  RecurrentLayer() = default;
  RecurrentLayer(const Machine& machine, uint32_t most_rows, Layout& layout);

  // Advances each run's state, and fills `output`.
  Status mix(const Layer& layer, const Batch& batch, const Activations& input) const;
  [[nodiscard]] const Rows& output() const { return rows_.mixed; }

 private:
  const Machine* machine_ = nullptr;
  RecurrentRows rows_;
};

}  // namespace thimble::core
