// Shows calibration what each layer sees when the model runs with an f16 cache.
#pragma once

#include <functional>

#include "runtime/api/handles.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

using LayerView = core::LayerObserver::View;

// Turns one head's key back to what it was before RoPE.
inline void undo_rope(std::span<const float> frequencies, uint32_t position, std::span<float> key) {
  std::array<float, turboquant::kMaxSize> phases{};
  core::rope_phases(frequencies, position, phases);
  for (size_t i = frequencies.size(); i < key.size(); ++i) phases[i] = -phases[i];
  core::rope(key, phases.data(), key);
}

class ObservedModel {
 public:
  // A text is evaluated as one batch, so that a view has all of it.
  ObservedModel(const HostedModel& model, const Options& options, size_t longest_text)
      : hosted_(model, whole_text(options, static_cast<uint32_t>(longest_text))) {}

  [[nodiscard]] const core::Machine& machine() const { return engine().machine; }

  void run(std::span<const Token> tokens, std::function<void(const LayerView&)> observe) const {
    engine().observer = {
        [](void* user, const LayerView& view) { (*static_cast<decltype(observe)*>(user))(view); },
        &observe};
    Request request;
    request.no_reuse = true;
    hosted_.prefill(tokens, request);
    engine().observer = {};
  }

 private:
  static Options whole_text(Options options, uint32_t tokens) {
    options.context = options.batch = tokens;
    options.kv = "f16";
    options.checkpoints = THIMBLE_NO_CHECKPOINTS;
    return options;
  }
  [[nodiscard]] core::Engine& engine() const { return core::unwrap(hosted_.pool.get())->engine; }

  HostedSession hosted_;
};

}  // namespace thimble::tools
