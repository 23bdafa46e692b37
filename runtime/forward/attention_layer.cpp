#include "runtime/forward/attention_layer.hpp"

#include <algorithm>
#include <array>

#include "backends/widened.hpp"
#include "runtime/forward/device.hpp"

namespace thimble::core {

// Positions of one run that can be stored together before any of them attends.
struct AttentionLayer::Part {
  const LayerRun& run;
  const AttentionRows& rows;
  const Rows& phases;
  uint32_t first_row;

  [[nodiscard]] uint32_t end_row() const { return first_row + run.positions.size(); }
  // Of a stage that takes its rows one at a time, those that this step does.
  [[nodiscard]] Range due_rows() const {
    const Range due =
        run.machine.pace.take(run.positions.size(), work::kChannel * run.layer.shape.query_size());
    return {first_row + due.begin, first_row + due.end};
  }
};

AttentionLayer::AttentionLayer(const Machine& machine, uint32_t context, uint32_t most_rows,
                               Layout& layout)
    : machine_(&machine) {
  const LayerShape widest = machine.shape().widest();
  const uint32_t gate_width = machine.shape().gated_attention ? widest.own_query_size() : 0;
  widest_.tiled = {.queries = take_rows(most_rows, widest.query_size(), layout),
                   .keys = take_rows(most_rows, widest.kv_size(), layout),
                   .values = take_rows(most_rows, widest.kv_size(), layout),
                   .attended = take_rows(most_rows, widest.query_size(), layout)};
  widest_.projected = HeadRows::take_projected(machine.shape(), most_rows, layout);
  widest_.gates = take_rows(most_rows, gate_width, layout);
  attention_ = Attention(machine, context, layout);
}

AttentionRows AttentionLayer::rows(const Layer& layer) const {
  const LayerShape& shape = layer.shape;
  const HeadRows tiled{.queries = {widest_.tiled.queries.values, shape.query_size()},
                       .keys = {widest_.tiled.keys.values, shape.kv_size()},
                       .values = {widest_.tiled.values.values, shape.kv_size()},
                       .attended = {widest_.tiled.attended.values, shape.query_size()}};
  return {.projected = shape.has_small_heads() ? widest_.projected.as_projected(shape) : tiled,
          .tiled = tiled,
          .gates = {widest_.gates.values, layer.output_gate.rows}};
}

Status AttentionLayer::mix(const Layer& layer, const Batch& batch, const Activations& input,
                           const Rows& phases) const {
  const AttentionRows own = rows(layer);
  machine_->trace(THIMBLE_OPERATION_PROJECT);
  multiply(*machine_,
           {{layer.query.matrix, own.projected.queries.values.data()},
            {layer.key.matrix, own.projected.keys.values.data()},
            {layer.value.matrix, own.projected.values.values.data()},
            {layer.output_gate, own.gates.values.data()}},
           input);

  const Shape& shape = machine_->shape();
  const StatePart ring_part = state_part(shape, machine_->window_format, layer.index);
  const bool is_last = layer.index + 1 >= shape.owning_layers();
  return batch.for_each_run([&](const Run& run) {
    LayerRun whole{*machine_, layer, run.view, run.positions()};
    const auto store_and_attend = [&](const LayerRun& some) -> Status {
      const Part part{some, own, phases, run.row_of(some.positions.begin)};
      THIMBLE_TRY(store(part));
      return attend(part, !is_last || run.logit_rows > 0);
    };
    if (layer.is_shared()) {
      whole.positions.begin = whole.positions.end - run.logit_rows;
      return whole.for_each_part(store_and_attend);
    }
    return run.with_backup(machine_->pace, {ring_part, whole.recent_part()}, [&](Range positions) {
      whole.positions = positions;
      return whole.for_each_part(store_and_attend);
    });
  });
}

// Applies the bias, the norm and RoPE. `phases` is null for a vector that is not turned.
void AttentionLayer::prepare_head(const Layer& layer, const Projection& projection, uint32_t head,
                                  const float* phases, std::span<float> vector) const {
  // spread_heads has applied the first two to each of the model's own heads.
  const bool is_spread = layer.shape.has_small_heads();
  widened(*machine_->backend, [&] {
    if (!is_spread && !projection.bias.empty()) {
      add_to(vector, projection.bias.subspan(head * vector.size(), vector.size()));
    }
    if (!is_spread && !projection.norm.empty()) {
      rms_norm(vector, projection.norm, machine_->model->norm_epsilon, vector);
    }
    if (phases != nullptr) rope(vector, phases, vector);
  });
}

// Takes one side of one KV head. Values need no RoPE, so their side also prepares the head's
// queries. False if a vector is not finite.
bool AttentionLayer::prepare_and_store(const Part& part, Side side, uint32_t head) const {
  const Layer& layer = part.run.layer;
  const bool is_key = side == Side::kKey;
  const Rows& vectors = is_key ? part.rows.tiled.keys : part.rows.tiled.values;
  const auto head_of = [&](std::span<float> row, size_t index) {
    return row.subspan(index * layer.shape.head_size, layer.shape.head_size);
  };
  const uint32_t per_head = layer.shape.queries_per_kv_head();
  // A device writes the tiles itself.
  const bool writes = !layer.is_shared() && !is_offloaded(*machine_, part.run);
  const LayerCodec codec = part.run.codec();
  const uint32_t begin = part.run.positions.begin;
  // A thread usually goes on to the next head, whose memory can arrive meanwhile.
  for (uint32_t next = head; writes && next < std::min(head + 2, layer.shape.kv_heads); ++next) {
    codec.prefetch(side, next, begin, part.run.open_tile(next, begin));
  }
  for (uint32_t row = part.first_row; row < part.end_row(); ++row) {
    prefetch_all(head_of(vectors[row], head));
  }
  for (uint32_t row = part.first_row; row < part.end_row(); ++row) {
    const float* phases = layer.unturned ? nullptr : part.phases[row].data();
    const auto vector = head_of(vectors[row], head);
    if (is_key) {
      prepare_head(layer, layer.key, head, phases, vector);
    } else {
      if (!layer.is_shared()) prepare_head(layer, layer.value, head, nullptr, vector);
      for (uint32_t query = head * per_head; query < (head + 1) * per_head; ++query) {
        prepare_head(layer, layer.query, query, phases,
                     head_of(part.rows.tiled.queries[row], query));
      }
    }
    const uint32_t position = begin + (row - part.first_row);
    if (!writes) continue;
    std::byte* tile = part.run.open_tile(head, position);
    if (!codec.write(side, head, position, vector.data(), tile)) return false;
  }
  return true;
}

// Neighbouring positions share bytes of a tile, so the threads share out sides and not positions.
// The two sides of a banded tile share a line, so all values go before any keys. A shared layer
// has only its queries to prepare.
Status AttentionLayer::store(const Part& part) const {
  machine_->trace(THIMBLE_OPERATION_ENCODE);
  if (part.run.layer.shape.has_small_heads()) {
    spread_heads(*machine_, part.run.layer, part.due_rows(), part.rows.projected, part.rows.tiled);
  }
  const uint32_t heads = part.run.layer.shape.kv_heads;
  const uint32_t sides = part.run.layer.is_shared() ? heads : 2 * heads;
  std::array<bool, size_t{2} * kMaxHeads> stored;
  const Range due = machine_->pace.take(
      sides, work::of_encoding(part.run.layer.shape.head_size, part.run.positions.size()));
  machine_->tasks.run(due, [&](uint32_t task, uint32_t) {
    stored[task] = prepare_and_store(part, task < heads ? Side::kValue : Side::kKey, task % heads);
  });
  const auto outcomes = std::span(stored).subspan(due.begin, due.size());
  return std::ranges::count(outcomes, false) == 0 ? Status{} : kNotFinite;
}

Status AttentionLayer::attend(const Part& part, bool needs_output) const {
  const HeadRows& rows = part.rows.tiled;
  const float* queries = rows.queries[part.first_row].data();
  float* out = needs_output ? rows.attended[part.first_row].data() : nullptr;
  if (is_offloaded(*machine_, part.run)) {
    THIMBLE_TRY(attend_on_device(*machine_, part.run, queries, rows.keys[part.first_row].data(),
                                 rows.values[part.first_row].data(), out));
  } else if (needs_output) {
    machine_->trace(THIMBLE_OPERATION_ATTEND);
    attention_.attend(part.run, queries, out);
  }
  if (!needs_output) return {};
  const Layer& layer = part.run.layer;
  if (layer.shape.has_small_heads()) {
    gather_heads(layer.shape, part.due_rows(), rows, part.rows.projected);
  }
  const Rows& gates = part.rows.gates;
  if (gates.width == 0) return {};
  const Range due = part.due_rows();
  for (uint32_t row = due.begin; row < due.end; ++row) {
    const std::span<float> attended = part.rows.projected.attended[row];
    for (size_t i = 0; i < gates.width; ++i)
      attended[i] = flush_tiny(attended[i] * sigmoid(gates[row][i]));
  }
  return {};
}

}  // namespace thimble::core
