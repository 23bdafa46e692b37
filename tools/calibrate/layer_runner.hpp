// Takes texts through a model one layer at a time, with the runtime's own forward pass and an f16
// cache. So calibration holds only one layer's figures at once, and can try other matrices in it.
#pragma once

#include <functional>

#include "runtime/forward/forward.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

using Floats = std::vector<float>;
using Texts = std::vector<std::vector<Token>>;
using LayerView = core::LayerObserver::View;

size_t tokens_in(const Texts& texts);

// A text's residual stream between two layers: [token][channel].
using Stream = Floats;

// Either may be empty.
struct LayerWatch {
  std::function<void(const LayerView&)> attention;
  std::function<void(core::LayerInput, const core::Activations&)> input;
};

class LayerRunner {
 public:
  // `options` gives the threads and the backend.
  LayerRunner(const HostedModel& model, const Options& options, size_t longest_text);

  [[nodiscard]] const core::Machine& machine() const { return *machine_; }
  [[nodiscard]] const core::Model& model() const { return *machine_->model; }

  [[nodiscard]] Stream embed(std::span<const Token> text, const core::Matrix& embedding,
                             std::span<const float> gains) const;
  // The whole text is one batch, so a view has all of it.
  void run(const core::Layer& layer, Stream& stream, LayerWatch watch = {});
  // The output matrix's input, before any rotation, from rows of a stream after the last layer.
  [[nodiscard]] Floats normalised(Stream rows) const;

 private:
  HostedSession hosted_;  // lends its machine and the format of its cache
  const core::Machine* machine_;
  posix::Mapping memory_;
  core::Residual residual_;
  core::Forward forward_;
  std::vector<Token> tokens_;  // a run has to have some, but no layer reads them
  std::vector<core::BlockRef> blocks_;
  core::KvView view_;
};

// [row of `inputs`][row of the matrix]. The inputs are rotated first, if there are gains.
Floats project(const core::Machine& machine, const core::Matrix& matrix, Floats inputs,
               std::span<const float> gains = {});

// Turns one head's key back to what it was before RoPE.
void undo_rope(std::span<const float> frequencies, uint32_t position, std::span<float> key);

}  // namespace thimble::tools
