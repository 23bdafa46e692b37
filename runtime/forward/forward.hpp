// The forward pass of every family: a batch of runs in, keys, values and state into each run's
// view, and logits out. It knows nothing of sessions, reuse or eviction, and remembers nothing.
#pragma once

#include <span>

#include "runtime/forward/attention_layer.hpp"
#include "runtime/forward/feed_forward.hpp"
#include "runtime/forward/recurrent.hpp"
#include "runtime/forward/residual.hpp"

namespace thimble::core {

// Lets calibration see each attention layer of a batch of one run, once it has attended.
struct LayerObserver {
  struct View {
    const Layer& layer;
    Range positions;
    const Rows& residual;
    AttentionRows rows;
  };
  void (*observe)(void* user, const View& view) = nullptr;
  void* user = nullptr;
};

class Forward {
 public:
  Forward() = default;
  // The sublayers' memory comes from `layout`. They are done with it before any logits are written,
  // so the logits may lie in it. They may not lie in the residual stream's.
  Forward(const Machine& machine, const Residual& residual, uint32_t context, uint32_t most_rows,
          Layout& layout);

  // A failure of one run is left in that run. One that is returned has spoilt them all.
  Status evaluate(std::span<Run> runs, const LayerObserver& observer) const;

 private:
  Status decoder_layer(const Layer& layer, const Batch& batch, const LayerObserver& observer) const;
  Status write_logits(const Batch& batch) const;

  const Machine* machine_ = nullptr;
  Residual residual_;
  AttentionLayer attention_;
  RecurrentLayer recurrent_;
  FeedForward feed_forward_;
};

}  // namespace thimble::core
