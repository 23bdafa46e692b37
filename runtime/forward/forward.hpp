// The forward pass of every family: a batch of runs in, keys, values and state into each run's
// view, and logits out. It knows nothing of sessions, reuse or eviction, and remembers nothing.
#pragma once

#include <span>

#include "runtime/forward/attention_layer.hpp"
#include "runtime/forward/feed_forward.hpp"
#include "runtime/forward/per_layer.hpp"
#include "runtime/forward/recurrent.hpp"
#include "runtime/forward/residual.hpp"

namespace thimble::core {

// The inputs of a layer's matrices, as in InputGains.
enum class LayerInput : uint8_t { kMixer, kOutput, kFfn, kDown };

// Lets calibration look into a layer, in a batch of one run. Either callback may be null.
struct LayerObserver {
  // An attention layer, once it has attended.
  struct View {
    const Layer& layer;
    Range positions;
    const Rows& residual;
    AttentionRows rows;
  };
  void (*observe)(void* user, const View& view) = nullptr;
  void (*observe_input)(void* user, LayerInput which, const Activations& input) = nullptr;
  void* user = nullptr;

  // Returns `input`.
  [[nodiscard]] Activations shown(LayerInput which, const Activations& input) const {
    if (observe_input != nullptr) observe_input(user, which, input);
    return input;
  }
};

// The sections of a pass, for its pace. The caller reads the logits in the last.
inline constexpr uint32_t kEmbeddingSection = 0;
inline constexpr uint32_t kFirstLayerSection = 1;
inline constexpr uint32_t kLogitsSection = kFirstLayerSection + kMaxLayers;
inline constexpr uint32_t kReadingSection = kLogitsSection + 1;

// Applies the model's logit cap, if it has one, to finite logits.
void cap_logits(const Machine& machine, std::span<float> logits);

class Forward {
 public:
  Forward() = default;
  // The sublayers' memory comes from `layout`. They are done with it before any logits are written,
  // so the logits may lie in it. They may not lie in the residual stream's.
  Forward(const Machine& machine, const Residual& residual, uint32_t context, uint32_t most_rows,
          Layout& layout);

  // A failure of one run is left in that run. One that is returned has spoilt them all.
  // If the machine's pace has a limit, there is one run. It is given again at each step, until it
  // fails or the pace is no longer paused.
  Status evaluate(std::span<Run> runs) const;

  // One step of that, for calibration, which takes many texts through a layer before the next.
  Status decoder_layer(const Layer& layer, const Batch& batch, const LayerObserver& observer) const;

 private:
  Status write_logits(const Batch& batch) const;

  const Machine* machine_ = nullptr;
  Residual residual_;
  AttentionLayer attention_;
  RecurrentLayer recurrent_;
  FeedForward feed_forward_;
  PerLayerEmbedding per_layer_;
};

}  // namespace thimble::core
