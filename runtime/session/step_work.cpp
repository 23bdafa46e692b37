#include "runtime/session/step_work.hpp"

#include <algorithm>

namespace thimble::core {

StepWork::StepWork(const Model& model, const Settings& settings)
    : model_(model), settings_(settings) {
  Layout counter;
  const KvFormat blocks = settings.widths.format(model, LayerKind::kAttention, counter);
  const KvFormat rings = settings.widths.format(model, LayerKind::kWindow, counter);
  block_bytes_ = blocks.block_bytes();
  state_bytes_ = StateLayout(model.shape, blocks, rings).bytes();
}

uint64_t StepWork::of_caching(uint32_t rows) const {
  return work::of_caching(ceil_div(rows, kBlockTokens) + 1, block_bytes_, state_bytes_);
}

uint64_t StepWork::of_pass(uint32_t rows, uint32_t logit_rows) const {
  const Shape& shape = model_.shape;
  const uint64_t hidden = shape.hidden_size;
  uint64_t per_row = 0;
  for (uint32_t index = 0; index < shape.layers; ++index) {
    const LayerShape layer = shape.layer(index);
    const uint64_t mixed = shape.mixed_size(layer);
    // The outputs and inputs of its matrices, each of which has `hidden` weights.
    uint64_t channels = mixed + 3 * (uint64_t{layer.ffn_size} + shape.per_layer_size);
    per_row += work::kChannel * (4 * hidden + mixed + layer.ffn_size);
    if (attends(layer.kind)) {
      channels += (shape.gated_attention ? 2 : 1) * mixed + uint64_t{2} * layer.own_kv_size();
      const uint32_t window = layer.kind == LayerKind::kWindow ? shape.window : kMaxContext;
      per_row +=
          work::of_encoding(layer.head_size, 2 * layer.kv_heads) +
          work::of_attending(layer.heads, layer.head_size, std::min(window, settings_.context));
    } else {
      channels += shape.input_size(layer.kind) + shape.delta.values();
      per_row += work::kChannel * shape.convolved_size(layer.kind) +
                 work::kState * shape.state_floats(layer.kind);
    }
    per_row += channels * hidden;
  }
  // Checking the logits, hashing them, and finding the likeliest.
  constexpr uint64_t kWalks = 4;
  const uint64_t per_logit_row = shape.vocabulary * (hidden + kWalks * work::kLogit);
  return rows * per_row + logit_rows * per_logit_row + 2 * of_caching(rows);
}

uint64_t StepWork::of_longest_step() const {
  if (settings_.step_work > 0) return settings_.step_work;
  return of_pass(settings_.batch,
                 std::min(settings_.batch, settings_.most_runs() + settings_.draft));
}

uint64_t StepWork::of_largest_piece(uint32_t rows) const {
  const Shape& shape = model_.shape;
  const LayerShape widest = shape.widest();
  const uint32_t columns = std::max({shape.hidden_size, widest.query_size(), widest.attended_size(),
                                     widest.ffn_size, shape.delta.values(), shape.per_layer_size});
  // One token attends a segment at a time, and more tokens take the whole context at once.
  const uint32_t positions = std::min(settings_.context, rows == 1 ? kSegmentTokens : kMaxContext);
  uint32_t queries = 0;
  for (uint32_t index = 0; index < shape.layers; ++index) {
    const LayerShape layer = shape.layer(index);
    if (attends(layer.kind)) queries = std::max(queries, rows * layer.queries_per_kv_head());
  }
  return std::max({work::of_strip(columns, rows), work::kChannel * columns,
                   work::of_expansion(kRotatedChannels / kStripSize, shape.hidden_size, rows),
                   work::of_encoding(widest.head_size, rows),
                   work::of_attending(std::min(queries, kMaxQueries), widest.head_size, positions),
                   work::kState * shape.delta.key_size * shape.delta.value_size * rows,
                   work::kByte * model_.record_bytes() * rows, work::kLogit * shape.vocabulary,
                   of_caching(rows)});
}

Status StepWork::fit_batch(uint32_t& batch) const {
  const uint64_t limit = settings_.step_work;
  if (limit == 0) return {};
  if (const uint64_t least = of_largest_piece(1); limit < least) {
    return {THIMBLE_INVALID_ARGUMENT, "step_work is less than this model's smallest step", least,
            limit};
  }
  while (of_largest_piece(batch) > limit) --batch;
  return {};
}

}  // namespace thimble::core
