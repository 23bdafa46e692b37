#include "runtime/forward/small_heads.hpp"

#include <algorithm>

#include "runtime/forward/products.hpp"

namespace thimble::core {
namespace {

// As rms_norm, for a head whose size need not be a multiple of the lanes of `dot`.
void normalise_small_head(std::span<float> head, std::span<const float> weights, float epsilon) {
  float mean_square = 0;
  for (const float value : head) mean_square += value * value;
  mean_square /= static_cast<float>(head.size());
  const float gain = is_finite(mean_square) ? 1.0F / std::sqrt(mean_square + epsilon) : mean_square;
  for (size_t i = 0; i < head.size(); ++i) head[i] = flush_tiny(head[i] * gain * weights[i]);
}

// One row of one projection. start_of(head) is where that head's first half goes.
template <typename StartOf>
void spread_row(const LayerShape& layer, const Projection& projection, float epsilon,
                std::span<float> projected, std::span<float> tiled, StartOf start_of) {
  const uint32_t half = layer.own_size / 2;
  add_to(projected, projection.bias);
  std::ranges::fill(tiled, 0.0F);
  for (uint32_t index = 0; index < projected.size() / layer.own_size; ++index) {
    const auto head = projected.subspan(size_t{index} * layer.own_size, layer.own_size);
    if (!projection.norm.empty()) normalise_small_head(head, projection.norm, epsilon);
    float* first = &tiled[start_of(index)];
    std::copy_n(head.data(), half, first);
    std::copy_n(head.data() + half, half, first + layer.head_size / 2);
  }
}

}  // namespace

HeadRows HeadRows::take_projected(const Shape& shape, uint32_t rows, Layout& layout) {
  uint32_t mixed = 0;
  uint32_t keys = 0;
  for (uint32_t index = 0; index < shape.layers; ++index) {
    const LayerShape layer = shape.layer(index);
    if (!attends(layer.kind) || !layer.has_small_heads()) continue;
    mixed = std::max(mixed, layer.attended_size());
    keys = std::max(keys, layer.own_kv_size());
  }
  if (mixed == 0) return {};
  return {take_rows(rows, mixed, layout), take_rows(rows, keys, layout),
          take_rows(rows, keys, layout), take_rows(rows, mixed, layout)};
}

HeadRows HeadRows::as_projected(const LayerShape& layer) const {
  return {{queries.values, layer.own_query_size()},
          {keys.values, layer.own_kv_size()},
          {values.values, layer.own_kv_size()},
          {attended.values, layer.attended_size()}};
}

void spread_heads(const Machine& machine, const Layer& layer, Range rows, const HeadRows& projected,
                  const HeadRows& tiled) {
  const LayerShape& shape = layer.shape;
  const float epsilon = machine.model->norm_epsilon;
  // Scores are divided by the root of the tile's width, where it should be that of the head's.
  const float query_gain =
      std::sqrt(static_cast<float>(shape.head_size) / static_cast<float>(shape.own_size));
  const auto query_start = [&](uint32_t head) { return shape.query_start(head); };
  const auto kv_start = [&](uint32_t head) { return shape.kv_start(head); };
  machine.tasks.split(rows.size(), 1, [&](Range some, uint32_t) {
    for (uint32_t row = rows.begin + some.begin; row < rows.begin + some.end; ++row) {
      spread_row(shape, layer.query, epsilon, projected.queries[row], tiled.queries[row],
                 query_start);
      for (float& value : tiled.queries[row]) value = flush_tiny(value) * query_gain;
      if (layer.is_shared()) continue;
      spread_row(shape, layer.key, epsilon, projected.keys[row], tiled.keys[row], kv_start);
      spread_row(shape, layer.value, epsilon, projected.values[row], tiled.values[row], kv_start);
    }
  });
}

void gather_heads(const LayerShape& layer, Range rows, const HeadRows& tiled,
                  const HeadRows& projected) {
  const uint32_t half = layer.own_size / 2;
  for (uint32_t row = rows.begin; row < rows.end; ++row) {
    const std::span<float> whole = projected.attended[row];
    float* out = whole.data();
    for (uint32_t head = 0; head < layer.heads; ++head) {
      const float* first = &tiled.attended[row][layer.query_start(head)];
      out = std::copy_n(first, half, out);
      out = std::copy_n(first + layer.head_size / 2, half, out);
    }
    std::fill(out, whole.data() + whole.size(), 0.0F);
  }
}

}  // namespace thimble::core
