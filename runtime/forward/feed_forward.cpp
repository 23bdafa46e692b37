#include "runtime/forward/feed_forward.hpp"

namespace thimble::core {

FeedForward::FeedForward(const Machine& machine, uint32_t most_rows, Layout& layout)
    : machine_(&machine) {
  const uint32_t width = machine.shape().widest().ffn_size;
  gate_ = take_rows(most_rows, width, layout).values;
  up_ = take_rows(most_rows, width, layout).values;
  strips_ = take_strips(most_rows, width, layout);
}

// A task takes some channels through both products and the activation, while they are in its cache.
Activations FeedForward::expand(const Layer& layer, const Activations& input) const {
  machine_->trace(THIMBLE_OPERATION_FEED_FORWARD);
  const Backend& backend = *machine_->backend;
  const Rows gate{gate_, layer.shape.ffn_size};
  const Rows up{up_, layer.shape.ffn_size};
  const uint32_t per_row = layer.shape.ffn_size / kStripSize;
  machine_->tasks.split(per_row, ranges_per_thread(input.tokens), [&](Range strips, uint32_t) {
    const Range panels{strips.begin * kPanelsPerStrip, strips.end * kPanelsPerStrip};
    backend.multiply(layer.gate, panels, input, gate_.data());
    backend.multiply(layer.up, panels, input, up_.data());
    const size_t first = size_t{strips.begin} * kStripSize;
    for (uint32_t row = 0; row < input.tokens; ++row) {
      const auto channels = gate[row].subspan(first, size_t{strips.size()} * kStripSize);
      backend.activate(machine_->model->activation, channels, &up[row][first]);
      backend.quantize(channels, &strips_[size_t{row} * per_row + strips.begin]);
    }
  });
  return {gate_.data(), strips_.data(), input.tokens};
}

}  // namespace thimble::core
