#include "runtime/forward/residual.hpp"

#include "backends/widened.hpp"

namespace thimble::core {

Residual::Residual(const Machine& machine, uint32_t most_rows, Layout& layout)
    : machine_(&machine) {
  const Shape& shape = machine.shape();
  for (const LayerKind kind : kAttendingKinds) {
    const uint32_t width = shape.has(kind) ? shape.first_of(kind).head_size : 0;
    phases_[kind] = take_rows(most_rows, width, layout);
  }
  stream_ = take_rows(most_rows, shape.hidden_size, layout);
  if (shape.per_layer_size > 0) embedded_ = take_rows(most_rows, shape.hidden_size, layout);
  work_ = take_rows(most_rows, shape.hidden_size, layout);
  const uint32_t widest_input = std::max({shape.hidden_size, shape.widest().attended_size(),
                                          shape.delta.values(), shape.per_layer_size});
  strips_ = take_strips(most_rows, widest_input, layout);
}

Range Residual::due_rows(uint32_t count, uint32_t width) const {
  return machine_->pace.take(count, work::kChannel * width);
}

void Residual::embed(const Batch& batch) const {
  const Model& model = *machine_->model;
  machine_->trace(THIMBLE_OPERATION_EMBED);
  const float rope_gain = model.rope_gain();
  machine_->tasks.run(due_rows(batch.rows, stream_.width), [&](uint32_t row, uint32_t) {
    const Run& run = batch.run_of(row);
    const uint32_t offset = row - run.first_row;
    unpack_row(model.embedding, run.tokens[offset], stream_[row]);
    restore_row(model.embedding_gains, stream_[row]);
    for (float& value : stream_[row]) value *= model.embedding_scale;
    if (embedded_.width > 0) std::ranges::copy(stream_[row], embedded_[row].begin());
    for (const LayerKind kind : kAttendingKinds) {
      if (phases_[kind].width == 0) continue;
      rope_phases(model.rope_frequencies(kind), run.position + offset, phases_[kind][row]);
      for (float& phase : phases_[kind][row]) phase *= rope_gain;
    }
  });
}

Activations Residual::normalise(std::span<const float> weights, std::span<const float> gains,
                                Range from, uint32_t to) const {
  machine_->trace(THIMBLE_OPERATION_NORM);
  const Backend& backend = *machine_->backend;
  const size_t per_row = work_.width / kStripSize;
  machine_->tasks.split(due_rows(from.size(), work_.width), 1, [&](Range range, uint32_t) {
    for (uint32_t i = range.begin; i < range.end; ++i) {
      const auto normalised = work_[to + i];
      const auto strips = strips_.subspan((to + i) * per_row, per_row);
      widened(backend, [&] {
        prefetch_all(weights);
        prefetch_all(gains);
        prefetch_all<true>(normalised);
        prefetch_all<true>(strips);
        rms_norm(stream_[from.begin + i], weights, machine_->model->norm_epsilon, normalised);
      });
      backend.rotate_input(gains, normalised);
      backend.quantize(normalised, strips.data());
    }
  });
  return {work_.values.data(), strips_.data(), to + from.size()};
}

Activations Residual::quantize(const Rows& rows, std::span<const float> gains,
                               uint32_t count) const {
  machine_->tasks.split(due_rows(count, rows.width), 1, [&](Range range, uint32_t) {
    for (uint32_t row = range.begin; row < range.end; ++row) {
      machine_->backend->rotate_input(gains, rows[row]);
      machine_->backend->quantize(rows[row], &strips_[size_t{row} * rows.width / kStripSize]);
    }
  });
  return {rows.values.data(), strips_.data(), count};
}

void Residual::add(const Projection& projection, const Activations& input) const {
  multiply(*machine_, {{projection.matrix, work_.values.data()}}, input);
  const float epsilon = machine_->model->norm_epsilon;
  machine_->tasks.split(due_rows(input.tokens, work_.width), 1, [&](Range range, uint32_t) {
    for (uint32_t row = range.begin; row < range.end; ++row) {
      widened(*machine_->backend, [&] {
        const auto addend = work_[row];
        prefetch_all<true>(addend);
        add_to(addend, projection.bias);
        if (!projection.norm.empty()) rms_norm(addend, projection.norm, epsilon, addend);
        add_to(stream_[row], addend);
      });
    }
  });
}

void Residual::scale(float factor, uint32_t rows) const {
  if (factor == 1) return;
  const Range due = due_rows(rows, stream_.width);
  for (uint32_t row = due.begin; row < due.end; ++row) {
    for (float& value : stream_[row]) value = flush_tiny(value * factor);
  }
}

}  // namespace thimble::core
