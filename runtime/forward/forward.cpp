#include "runtime/forward/forward.hpp"

#include "backends/widened.hpp"
#include "runtime/forward/device_decoder.hpp"

namespace thimble::core {

void cap_logits(const Machine& machine, std::span<float> logits) {
  const float cap = machine.model->logit_cap();
  if (cap == 0) return;
  widened(*machine.backend, [=] {
    const float to_bits = 2 * kLog2E / cap;
    for (float& logit : logits) logit = cap - 2 * cap / (1 + exp2(logit * to_bits));
  });
}

Forward::Forward(const Machine& machine, const Residual& residual, uint32_t context,
                 uint32_t most_rows, Layout& layout)
    : machine_(&machine), residual_(residual) {
  layout.overlay([&] { attention_ = AttentionLayer(machine, context, most_rows, layout); },
                 [&] { recurrent_ = RecurrentLayer(machine, most_rows, layout); },
                 [&] { feed_forward_ = FeedForward(machine, most_rows, layout); },
                 [&] { per_layer_ = PerLayerEmbedding(machine, most_rows, layout); });
}

Status Forward::evaluate(std::span<Run> runs) const {
  const Model& model = *machine_->model;
  const Batch batch(runs);
  Pace& pace = machine_->pace;
  if (pace.enters(kEmbeddingSection)) {
    if (pace.takes(work::kByte * model.record_bytes() * batch.rows)) {
      for (const Run& run : runs) THIMBLE_TRY(model.verify_records(run.tokens));
    }
    residual_.embed(batch);
  }
  if (evaluates_whole(machine_->device, model)) {
    return batch.for_each_run(
        [&](const Run& run) { return evaluate_on_device(*machine_, run, residual_); });
  }
  const uint32_t layers = batch.wants_logits() ? model.shape.layers : model.shape.owning_layers();
  for (uint32_t index = 0; index < layers; ++index) {
    if (!pace.enters(kFirstLayerSection + index)) continue;
    THIMBLE_TRY(decoder_layer(model.layer(index), batch, {}));
    if (batch.has_all_failed()) return {};
  }
  return pace.enters(kLogitsSection) ? write_logits(batch) : Status{};
}

Status Forward::decoder_layer(const Layer& layer, const Batch& batch,
                              const LayerObserver& observer) const {
  const Range all{0, batch.rows};
  const LayerKind kind = layer.shape.kind;

  // Mix each token with those before it, and leave it in the cache or the state for those after it.
  const Activations input = observer.shown(
      LayerInput::kMixer, residual_.normalise(layer.attention_norm, layer.gains.mixer, all));
  Rows mixed;
  if (attends(kind)) {
    THIMBLE_TRY(attention_.mix(layer, batch, input, residual_.phases(kind)));
    const AttentionRows rows = attention_.rows(layer);
    if (observer.observe != nullptr) {
      observer.observe(observer.user, {layer, batch.runs[0].positions(), residual_.rows(), rows});
    }
    mixed = rows.projected.attended;
  } else {
    THIMBLE_TRY(recurrent_.mix(layer, batch, input));
    mixed = recurrent_.output();
  }

  // What follows the last layer's own keys and values reaches only the logits.
  const bool is_last = layer.index + 1 == machine_->shape().owning_layers();
  if (is_last && !batch.wants_logits()) return {};

  if (attends(kind)) machine_->trace(THIMBLE_OPERATION_PROJECT);
  const Activations gathered = residual_.quantize(mixed, layer.gains.output, batch.rows);
  residual_.add(layer.output, observer.shown(LayerInput::kOutput, gathered));

  // Transform each token on its own.
  const Activations own = residual_.normalise(layer.ffn_norm, layer.gains.ffn, all);
  const Activations expanded = feed_forward_.expand(layer, observer.shown(LayerInput::kFfn, own));
  residual_.add({.matrix = layer.down, .norm = layer.down_norm},
                observer.shown(LayerInput::kDown, expanded));

  if (machine_->shape().per_layer_size > 0) {
    residual_.add(layer.per_layer.output, per_layer_.gate(layer, batch, residual_));
  }
  residual_.scale(layer.stream_scale, batch.rows);
  return {};
}

Status Forward::write_logits(const Batch& batch) const {
  const Model& model = *machine_->model;
  const size_t vocabulary = model.shape.vocabulary;

  // Runs whose logits lie end to end are gathered, and read the output matrix once between them.
  Activations gathered;
  float* out = nullptr;
  const auto multiply_gathered = [&] {
    if (gathered.tokens == 0) return;
    machine_->trace(THIMBLE_OPERATION_OUTPUT);
    multiply(*machine_, {{model.output, out}}, gathered);
    gathered = {};
  };
  for (const Run& run : batch.runs) {
    if (run.logit_rows == 0) continue;
    if (run.logits != out + gathered.tokens * vocabulary) multiply_gathered();
    if (gathered.tokens == 0) out = run.logits;
    const uint32_t end = run.first_row + run.size();
    gathered = residual_.normalise(model.output_norm, model.output_gains,
                                   {end - run.logit_rows, end}, gathered.tokens);
  }
  multiply_gathered();

  return batch.for_each_run([&](const Run& run) {
    const Range due = machine_->pace.take(run.logit_rows, work::kLogit * vocabulary);
    const std::span<float> logits(run.logits + due.begin * vocabulary, due.size() * vocabulary);
    const float largest = widened(*machine_->backend, [&] { return max_abs(logits); });
    if (!is_finite(largest)) return kNotFinite;
    cap_logits(*machine_, logits);
    return Status{};
  });
}

}  // namespace thimble::core
