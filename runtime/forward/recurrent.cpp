#include "runtime/forward/recurrent.hpp"

namespace thimble::core {
namespace {

constexpr float kLengthEpsilon = 1e-6F;

// Some rows of one run, on their way through one layer's state.
struct Recurrence {
  const Machine& machine;
  const Layer& layer;
  const RecurrentRows& rows;
  Range tokens;  // as rows of the batch
  float* state;

  [[nodiscard]] const Shape& shape() const { return machine.shape(); }

  // Calls visit(token, the convolution of some channels, the first of them, their number).
  template <typename Visit>
  void over_channels(Visit visit) const {
    const uint32_t channels = shape().convolved_size(layer.shape.kind);
    const Range due =
        machine.pace.take(channels / kStripSize, kStripSize * work::kChannel * tokens.size());
    machine.tasks.split(due, 1, [&](Range range, uint32_t) {
      const size_t first = size_t{range.begin} * kStripSize;
      const Convolution convolution{&layer.convolution[first], state + first, shape().taps,
                                    channels};
      for (uint32_t token = tokens.begin; token < tokens.end; ++token)
        visit(token, convolution, first, size_t{range.size()} * kStripSize);
    });
  }
};

void short_convolution(const Recurrence& job) {
  const size_t size = job.shape().hidden_size;
  job.over_channels(
      [&](uint32_t token, const Convolution& convolution, size_t first, size_t count) {
        const float* input = &job.rows.inputs[token][first];
        const auto out = job.rows.mixed[token].subspan(first, count);
        for (size_t i = 0; i < count; ++i) out[i] = input[i] * input[2 * size + i];
        job.machine.backend->convolve(convolution, out);
        for (size_t i = 0; i < count; ++i) out[i] = flush_tiny(out[i] * input[size + i]);
      });
}

// Scales x to this length. If its own overflows, the result is not finite, and not a silent zero.
std::span<const float> with_length(float length, std::span<const float> x, std::span<float> room) {
  const float square = dot(x, x);
  const float gain = is_finite(square) ? length / std::sqrt(square + kLengthEpsilon) : square;
  for (size_t i = 0; i < x.size(); ++i) room[i] = flush_tiny(x[i] * gain);
  return room.first(x.size());
}

void delta_head(const Recurrence& job, uint32_t head) {
  const DeltaShape& d = job.shape().delta;
  const Layer& layer = job.layer;
  const Backend& backend = *job.machine.backend;
  const size_t history =
      size_t{job.shape().taps - 1} * job.shape().convolved_size(layer.shape.kind);
  const size_t key_at = size_t{d.key_head(head)} * d.key_size;
  const size_t value_at = size_t{head} * d.value_size;
  const float query_length = 1.0F / std::sqrt(static_cast<float>(d.key_size));
  std::array<float, kMaxDeltaSize> query;
  std::array<float, kMaxDeltaSize> key;
  for (uint32_t token = job.tokens.begin; token < job.tokens.end; ++token) {
    const auto input = job.rows.inputs[token];
    const auto value = input.subspan(size_t{2} * d.keys() + value_at, d.value_size);
    const float rest = softplus2((job.rows.decays[token][head] + layer.decay_bias[head]) * kLog2E);
    backend.delta_rule(
        {.state = job.state + history + value_at * d.key_size,
         .query = with_length(query_length, input.subspan(key_at, d.key_size), query),
         .key = with_length(1, input.subspan(d.keys() + key_at, d.key_size), key),
         .decay = exp2(-layer.decay_rate[head] * rest),
         .strength = sigmoid(job.rows.strengths[token][head])},
        value);
    rms_norm(value, layer.state_norm, job.machine.model->norm_epsilon, value);
    backend.activate(kSilu, job.rows.mixed[token].subspan(value_at, d.value_size), value.data());
  }
}

void delta_net(const Recurrence& job) {
  job.over_channels(
      [&](uint32_t token, const Convolution& convolution, size_t first, size_t count) {
        const auto part = job.rows.inputs[token].subspan(first, count);
        job.machine.backend->convolve(convolution, part);
        job.machine.backend->activate(kSilu, part, nullptr);
      });
  const DeltaShape& d = job.shape().delta;
  const Range due = job.machine.pace.take(
      d.value_heads, work::kState * d.key_size * d.value_size * job.tokens.size());
  job.machine.tasks.run(due, [&](uint32_t head, uint32_t) { delta_head(job, head); });
}

}  // namespace

RecurrentLayer::RecurrentLayer(const Machine& machine, uint32_t most_rows, Layout& layout)
    : machine_(&machine) {
  const Shape& shape = machine.shape();
  const LayerKind kind = shape.has(LayerKind::kDelta) ? LayerKind::kDelta : LayerKind::kConvolution;
  if (!shape.has(kind)) return;
  rows_ = {.inputs = take_rows(most_rows, shape.input_size(kind), layout),
           .mixed = take_rows(most_rows, shape.mixed_size(shape.first_of(kind)), layout),
           .decays = take_rows(most_rows, shape.delta.value_heads, layout),
           .strengths = take_rows(most_rows, shape.delta.value_heads, layout)};
}

Status RecurrentLayer::mix(const Layer& layer, const Batch& batch, const Activations& input) const {
  machine_->trace(THIMBLE_OPERATION_RECUR);
  multiply(*machine_,
           {{layer.input, rows_.inputs.values.data()},
            {layer.output_gate, rows_.mixed.values.data()},
            {layer.decay, rows_.decays.values.data()},
            {layer.strength, rows_.strengths.values.data()}},
           input);
  const StatePart part = state_part(machine_->shape(), machine_->window_format, layer.index);
  return batch.for_each_run([&](const Run& run) {
    auto* state = reinterpret_cast<float*>(&run.view.state[part.offset]);
    return run.with_backup(machine_->pace, {part}, [&](Range positions) {
      const Range tokens{run.row_of(positions.begin), run.row_of(positions.end)};
      const Recurrence job{*machine_, layer, rows_, tokens, state};
      if (layer.shape.kind == LayerKind::kDelta) {
        delta_net(job);
      } else {
        short_convolution(job);
      }
      return Status{};
    });
  });
}

}  // namespace thimble::core
