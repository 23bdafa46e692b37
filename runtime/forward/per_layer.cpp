#include "runtime/forward/per_layer.hpp"

#include <array>
#include <numbers>

namespace thimble::core {

PerLayerEmbedding::PerLayerEmbedding(const Machine& machine, uint32_t most_rows, Layout& layout)
    : machine_(&machine),
      projected_(take_rows(most_rows, machine.shape().per_layer_size, layout)),
      gates_(take_rows(most_rows, machine.shape().per_layer_size, layout)) {}

Activations PerLayerEmbedding::gate(const Layer& layer, const Batch& batch,
                                    const Residual& residual) const {
  machine_->trace(THIMBLE_OPERATION_EMBED);
  multiply(*machine_, {{layer.per_layer.projection, projected_.values.data()}},
           residual.quantize(residual.embedded(), {}, batch.rows));
  multiply(*machine_, {{layer.per_layer.gate, gates_.values.data()}},
           residual.quantize(residual.rows(), {}, batch.rows));
  const Range due = machine_->pace.take(batch.rows, work::kChannel * gates_.width);
  machine_->tasks.run(due, [&](uint32_t row, uint32_t) {
    const Run& run = batch.run_of(row);
    add_record(layer, run.tokens[row - run.first_row], projected_[row]);
    machine_->backend->activate(machine_->model->activation, gates_[row], projected_[row].data());
  });
  return residual.quantize(gates_, {}, batch.rows);
}

void PerLayerEmbedding::add_record(const Layer& layer, Token token,
                                   std::span<float> projected) const {
  const Shape& shape = machine_->shape();
  // A larger epsilon does to the norm what a smaller input would.
  const float epsilon = machine_->model->norm_epsilon * static_cast<float>(shape.hidden_size);
  rms_norm(projected, layer.per_layer.norm, epsilon, projected);

  const float record_scale = std::sqrt(static_cast<float>(shape.per_layer_size));
  uint32_t row = token * shape.record_rows() + layer.index * (shape.per_layer_size / kStripSize);
  for (size_t first = 0; first < projected.size(); first += kStripSize) {
    std::array<float, kStripSize> stored;
    unpack_row(layer.per_layer.records, row++, stored);
    for (size_t i = 0; i < kStripSize; ++i) {
      const float sum = projected[first + i] + stored[i] * record_scale;
      projected[first + i] = flush_tiny(sum * (std::numbers::sqrt2_v<float> / 2));
    }
  }
}

}  // namespace thimble::core
