// Takes texts through a model one layer at a time, with the runtime's own forward pass and an f16
// cache. So calibration holds only one layer's figures at once, and can try other matrices in it.
#pragma once

#include <functional>

#include "runtime/forward/forward.hpp"
#include "tools/draft/per_layer.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

using Floats = std::vector<float>;
using Texts = std::vector<std::vector<Token>>;
using LayerView = core::LayerObserver::View;

size_t tokens_in(const Texts& texts);

// The last layer that reads this one's keys and values, which is itself unless others share them.
uint32_t last_reader_of(const core::Shape& shape, uint32_t layer);

// A text between two layers: all that the later ones read of it.
struct Stream {
  // For per-layer embeddings. It never changes, so copies of a stream share it.
  struct Start {
    Floats embedded;
    std::vector<Token> tokens;  // which are places in `records`, if there are any here
    LoadedMatrix records;
  };
  struct KeysAndValues {
    Floats keys, values;
  };

  Floats rows;  // the residual stream: [token][channel]
  std::shared_ptr<const Start> start;
  core::ByAttendingKind<KeysAndValues> shared;  // of the layers that shared ones read
};

// Either may be empty.
struct LayerWatch {
  std::function<void(const LayerView&)> attention;
  std::function<void(core::LayerInput, const core::Activations&)> input;
};

class LayerRunner {
 public:
  // `options` gives the threads and the backend.
  LayerRunner(const HostedModel& model, const Options& options, size_t longest_text);
  LayerRunner(const LayerRunner&) = delete;
  LayerRunner& operator=(const LayerRunner&) = delete;
  ~LayerRunner() = default;

  [[nodiscard]] const core::Machine& machine() const { return machine_; }
  [[nodiscard]] const core::Model& model() const { return *machine_.model; }

  // From now on, in place of the model's per-layer embeddings.
  void take_per_layer_from(PerLayerSource source) { per_layer_ = std::move(source); }

  [[nodiscard]] Stream embed(std::span<const Token> text, const core::Matrix& embedding,
                             std::span<const float> gains) const;
  // The whole text is one batch, so a view has all of it. That of a shared layer has the keys and
  // values that it reads.
  void run(core::Layer layer, Stream& stream, LayerWatch watch = {});
  // The output matrix's input, before any rotation, from rows of a stream after the last layer.
  [[nodiscard]] Floats normalised(Floats rows) const;

 private:
  void store_again(const core::Layer& layer, const Stream::KeysAndValues& stored) const;

  HostedSession hosted_;  // lends its machine and the format of its cache
  core::Machine machine_;
  std::optional<PerLayerSource> per_layer_;
  posix::Mapping memory_;
  core::Residual residual_;
  core::Forward forward_;
  std::vector<Token> tokens_;  // for a run whose layers read none
  std::vector<core::BlockRef> blocks_;
  core::KvView view_;
};

// [row of `inputs`][row of the matrix]. The inputs are rotated first, if there are gains.
Floats project(const core::Machine& machine, const core::Matrix& matrix, Floats inputs,
               std::span<const float> gains);

// Which of the channels that attention puts out a column of the output matrix reads.
size_t tiled_channel(const core::LayerShape& layer, uint32_t column);

// All 0 for a layer with no RoPE.
Floats frequencies_of(const core::Model& model, const core::Layer& layer);

// Turns one head's key back to what it was before RoPE.
void undo_rope(std::span<const float> frequencies, uint32_t position, std::span<float> key);

}  // namespace thimble::tools
