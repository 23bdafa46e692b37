#include "tools/draft/padding.hpp"

#include <cmath>
#include <tuple>

namespace thimble::tools {
namespace {

using core::LayerKind;

// Recurrent layers have no heads, and go with those of full attention.
bool goes_with(LayerKind own, LayerKind attending) {
  return (own == LayerKind::kWindow) == (attending == LayerKind::kWindow);
}

uint32_t tile_width(uint32_t head_size, uint32_t joined) {
  return core::round_up<uint32_t>(head_size * joined, core::kBandChannels);
}

// How many KV heads go into a tile: the number that pads least. Of those it takes the one whose
// tiles most backends can read, and then the smallest, since each query is as wide as a tile.
uint32_t heads_to_join(uint32_t kv_heads, uint32_t head_size) {
  if (turboquant::is_supported_size(head_size)) return 1;
  const auto cost = [&](uint32_t joined) {
    const uint32_t width = tile_width(head_size, joined);
    return std::tuple(kv_heads / joined * width, !turboquant::is_supported_size(width),
                      !core::TileFormat{width}.suits_kernels());
  };
  uint32_t best = 1;
  for (uint32_t joined = 2; size_t{joined} * head_size <= core::kMaxBandedSize; ++joined) {
    if (kv_heads % joined == 0 && cost(joined) < cost(best)) best = joined;
  }
  return best;
}

void join_heads(LayerKind kind, core::Shape& shape) {
  const uint32_t head_size = shape.first_of(kind).head_size;
  uint32_t common_heads = 0;
  for (uint32_t i = 0; i < shape.layers; ++i) {
    if (goes_with(shape.kinds[i], kind))
      common_heads = std::gcd(common_heads, uint32_t{shape.sizes[i].kv_heads});
  }
  const uint32_t joined = heads_to_join(common_heads, head_size);
  const uint32_t width = tile_width(head_size, joined);
  if (width == head_size) return;
  (kind == LayerKind::kWindow ? shape.window_small_heads : shape.small_heads) = {
      static_cast<uint16_t>(head_size), static_cast<uint16_t>(joined)};
  for (uint32_t i = 0; i < shape.layers; ++i) {
    if (!goes_with(shape.kinds[i], kind)) continue;
    shape.sizes[i] = {shape.sizes[i].kv_heads / joined, width, shape.sizes[i].ffn_size};
  }
}

}  // namespace

core::Status check_trained_shape(const core::Shape& trained) {
  if (trained.layers == 0 || trained.layers > core::kMaxLayers) return trained.check();
  for (uint32_t i = 0; i < trained.layers; ++i) {
    const core::LayerShape layer = trained.layer(i);
    if (layer.head_size == 0 || layer.head_size % 2 != 0 || layer.head_size > turboquant::kMaxSize)
      return {THIMBLE_UNSUPPORTED, "the head size must be an even number, up to 512"};
    if (layer.head_size != trained.first_of(layer.kind).head_size)
      return {THIMBLE_UNSUPPORTED, "the layers of one kind must have the same head size"};
    if (layer.ffn_size == 0 || layer.ffn_size > core::kMaxWidth)
      return {THIMBLE_UNSUPPORTED, "the feed-forward size must be 1 to 65,536"};
  }
  return runnable_shape(trained).check();
}

core::Shape runnable_shape(const core::Shape& trained) {
  core::Shape shape = trained;
  for (const LayerKind kind : core::kAttendingKinds) {
    if (shape.has(kind)) join_heads(kind, shape);
  }
  for (core::LayerSizes& sizes : shape.sizes)
    sizes.ffn_size = core::round_up(sizes.ffn_size, core::kStripSize);
  // Recurrent layers and per-layer embeddings have tensors that are cut up by the hidden size.
  if (shape.attention_layers() == shape.layers && shape.per_layer_size == 0)
    shape.hidden_size = core::round_up(shape.hidden_size, core::kStripSize);
  return shape;
}

// The zeros make a mean square smaller by `share`. With an epsilon that is as much smaller, a
// norm's output is larger by exactly the root of that, which its weights take back. Heads' norms
// get that epsilon too, which beside their mean squares is far below their rounding.
void pad_stream(uint32_t trained_size, schema::ModelT& model) {
  if (model.hidden_size == trained_size) return;
  const float share = static_cast<float>(trained_size) / static_cast<float>(model.hidden_size);
  const auto pad = [&](std::vector<float>& vector, float factor) {
    for (float& value : vector) value *= factor;
    if (!vector.empty()) vector.resize(model.hidden_size);
  };
  model.norm_epsilon *= share;
  pad(model.output_norm, std::sqrt(share));
  for (const auto& layer : model.layers) {
    pad(layer->output_bias, 1);
    for (auto* norm :
         {&layer->attention_norm, &layer->output_norm, &layer->ffn_norm, &layer->down_norm})
      pad(*norm, std::sqrt(share));
  }
}

TensorReader zero_padded(const TensorReader& matrix, uint32_t rows, uint32_t columns) {
  TensorReader padded = matrix;
  padded.read_row = [=](uint32_t row, std::span<float> values) {
    std::ranges::fill(values, 0.0F);
    if (row < rows) matrix.read_row(row, values.first(columns));
  };
  // A matrix in blocks has whole strips, so only its rows are ever padded.
  padded.read_strips = [=](uint32_t row, std::span<core::WeightStrip> strips) {
    matrix.read_strips(std::min(row, rows - 1), strips);
    if (row < rows) return;
    for (core::WeightStrip& strip : strips) strip.scale = strip.extra = 0;
  };
  return padded;
}

}  // namespace thimble::tools
