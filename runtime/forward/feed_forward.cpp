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
  // Channels that are rotated together go to one task.
  const std::span<const float> gains = layer.gains.down;
  const uint32_t together = gains.empty() ? 1 : kRotatedChannels / kStripSize;
  const Range due = machine_->pace.take(
      per_row / together, work::of_expansion(together, layer.gate.columns, input.tokens));
  machine_->tasks.split_in_twos(due, ranges_per_thread(input.tokens), [&](Range groups, uint32_t) {
    const Range strips{groups.begin * together, groups.end * together};
    const Range panels{strips.begin * kPanelsPerStrip, strips.end * kPanelsPerStrip};
    backend.multiply(layer.gate, panels, input, gate_.data());
    backend.multiply(layer.up, panels, input, up_.data());
    const size_t first = size_t{strips.begin} * kStripSize;
    const size_t count = size_t{strips.size()} * kStripSize;
    const auto own_gains = gains.empty() ? gains : gains.subspan(first, count);
    for (uint32_t row = 0; row < input.tokens; ++row) {
      const auto channels = gate[row].subspan(first, count);
      backend.activate(machine_->model->activation, channels, &up[row][first]);
      backend.rotate_input(own_gains, channels);
      backend.quantize(channels, &strips_[size_t{row} * per_row + strips.begin]);
    }
  });
  return {gate_.data(), strips_.data(), input.tokens};
}

}  // namespace thimble::core
