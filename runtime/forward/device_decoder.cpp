#include "runtime/forward/device_decoder.hpp"

#include "backends/decoder.hpp"
#include "runtime/forward/device.hpp"

namespace thimble::core {
namespace {

struct Source {
  const Machine& machine;
  const KvView& view;
  Range positions;
};

DecoderProjection plain(const Projection& projection) {
  return {projection.matrix, projection.bias, projection.norm};
}

DecoderLayer find_layer(const void* user, uint32_t index) {
  const auto& [machine, view, positions] = *static_cast<const Source*>(user);
  const Layer layer = machine.model->layer(index);
  const LayerRun run{machine, layer, view, positions};
  return {layer.attention_norm, layer.ffn_norm,      plain(layer.query), plain(layer.key),
          plain(layer.value),   plain(layer.output), layer.gate,         layer.up,
          layer.down,           layer.gains,         run.codec()};
}

const std::byte* find_tile_of_source(const void* user, uint32_t layer, uint32_t head,
                                     uint32_t block) {
  const KvView& view = static_cast<const Source*>(user)->view;
  return view.tile(block, view.format->slot(layer, head));
}

Status evaluate_part(const Machine& machine, const Run& run, Range positions,
                     const Residual& residual) {
  const Model& model = *machine.model;
  const KvView& view = run.view;
  const Source source{machine, view, positions};
  const uint32_t row = run.row_of(positions.begin);
  const uint32_t run_logits_from = run.positions().end - run.logit_rows;
  const uint32_t logits_from = std::clamp(run_logits_from, positions.begin, positions.end);
  const size_t earlier_logit_rows = std::max(logits_from, run_logits_from) - run_logits_from;
  const DecoderJob job{
      .user = &source,
      .layer = find_layer,
      .output_norm = model.output_norm,
      .output = model.output,
      .output_gains = model.output_gains,
      .norm_epsilon = model.norm_epsilon,
      .activation = model.activation,
      .positions = positions,
      .embedded = residual.rows()[row].data(),
      .phases = residual.phases(LayerKind::kAttention)[row].data(),
      .tiles = {&source, find_tile_of_source},
      .file_tiles = {view.file.base, view.file.capacity * view.format->block_bytes()},
      .file_epoch = view.file_epoch,
      .logit_rows = positions.end - logits_from,
      .logits = run.logits + earlier_logit_rows * model.shape.vocabulary};
  return to_status(machine.device->evaluate(job));
}

}  // namespace

bool is_plain_decoder(const Model& model) {
  const Shape& shape = model.shape;
  if (shape.gated_attention || shape.count(LayerKind::kAttention) != shape.layers) return false;
  if (shape.shared_layers > 0 || shape.per_layer_size > 0 || model.logit_cap() != 0) return false;
  for (uint32_t index = 0; index < shape.layers; ++index) {
    const Layer layer = model.layer(index);
    if (shape.sizes[index] != shape.sizes[0] || layer.shape.has_small_heads()) return false;
    if (!layer.output.norm.empty() || !layer.down_norm.empty()) return false;
    if (layer.unturned || !layer.value.norm.empty() || layer.stream_scale != 1) return false;
  }
  return true;
}

bool evaluates_whole(const Accelerator* device, const Model& model) {
  return device != nullptr && device->evaluates() && is_plain_decoder(model);
}

Status evaluate_on_device(const Machine& machine, const Run& run, const Residual& residual) {
  machine.trace(THIMBLE_OPERATION_DEVICE);
  return run.with_backup(
      machine.pace, {StatePart{0, run.view.state.size()}}, [&](Range positions) -> Status {
        // As in LayerRun::for_each_part, a recent window takes a tile at a time.
        for (Range part = positions; part.begin < positions.end; part.begin = part.end) {
          const uint32_t tile_end = round_up(part.begin + 1, kTileTokens);
          part.end = machine.state.has_recent() ? std::min(tile_end, positions.end) : positions.end;
          THIMBLE_TRY(evaluate_part(machine, run, part, residual));
        }
        return {};
      });
}

}  // namespace thimble::core
