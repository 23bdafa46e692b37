#include "tools/draft/draft.hpp"

#include <cmath>

#include "codecs/half.hpp"
#include "tools/draft/padding.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using Floats = std::vector<float>;
// For each row of our matrix, the row of the file's that it comes from.
using Order = std::vector<uint32_t>;

constexpr uint64_t kRotationSeed = 0x7468696D626C65;

std::unique_ptr<schema::ConditioningT> no_conditioning(uint32_t size) {
  auto conditioning = std::make_unique<schema::ConditioningT>();
  conditioning->mean.assign(size, 0);
  conditioning->first.assign(size, 0);
  conditioning->gain.assign(size, 1);
  conditioning->auto_bits = 5;
  return conditioning;
}

// The runtime turns channels i and i + size / 2 of a head. Queries and keys are brought into that
// order, with the channels that do not turn as pairs of frequency 0. Their products stay the same.
Order rotary_order(const Blueprint& blueprint, const core::LayerShape& layer, uint32_t heads,
                   uint32_t stride) {
  const uint32_t half = layer.head_size / 2;
  const bool has_window = layer.kind == core::LayerKind::kWindow;
  const auto turning =
      static_cast<uint32_t>((has_window ? blueprint.window_rope : blueprint.rope).size());
  Order order;
  for (uint32_t row = 0; row < heads * 2 * half; ++row) {
    const uint32_t pair = row % half;
    const uint32_t side = row / half % 2;
    uint32_t channel =
        blueprint.features.adjacent_rotation ? 2 * pair + side : side * turning + pair;
    if (pair >= turning) channel = turning + pair + side * (half - turning);
    order.push_back(row / (2 * half) * stride + channel);
  }
  return order;
}

Floats reordered_values(const Floats& values, const Order& order) {
  Floats out;
  out.reserve(order.size());
  for (const uint32_t index : order) out.push_back(values[index]);
  return out;
}

// Matrices are listed, and so stored, in the order that a token reads them.
struct Reader {
  Draft& draft;
  const Blueprint& blueprint;
  const TensorSource& source;
  uint32_t index = 0;  // of the layer

  // The runtime's widths are whole strips. Sizes elsewhere in this struct are the model's own.
  [[nodiscard]] static std::pair<uint32_t, uint32_t> stored_size(Role role, uint32_t rows,
                                                                 uint32_t columns) {
    const bool feeds_a_matrix = role == Role::kGate || role == Role::kUp;
    const bool feeds_the_stream = role == Role::kAttentionOutput || role == Role::kDown;
    return {feeds_a_matrix || feeds_the_stream ? core::round_up(rows, core::kStripSize) : rows,
            core::round_up(columns, core::kStripSize)};
  }

  [[nodiscard]] std::unique_ptr<schema::MatrixT> pending(Role role, TensorReader reader,
                                                         uint32_t rows, uint32_t columns) const {
    auto stored = std::make_unique<schema::MatrixT>();
    std::tie(stored->rows, stored->columns) = stored_size(role, rows, columns);
    if (stored->rows != rows || stored->columns != columns)
      reader = zero_padded(reader, rows, columns);
    Draft::PendingMatrix matrix{stored.get(), std::move(reader), role, index};
    switch (role) {
      case Role::kPerLayerTable:
        draft.table = std::make_unique<Draft::PendingMatrix>(matrix);
        break;
      case Role::kPerLayerProjection:
      case Role::kPerLayerGate:
      case Role::kPerLayerOutput: draft.per_layer_matrices.push_back(std::move(matrix)); break;
      default: draft.matrices.push_back(std::move(matrix));
    }
    return stored;
  }

  [[nodiscard]] std::unique_ptr<schema::MatrixT> matrix(Role role, uint32_t rows,
                                                        uint32_t columns) const {
    return pending(role, source(role, index, rows, columns), rows, columns);
  }

  // Column by column, with `change` applied to each value.
  template <typename Change>
  [[nodiscard]] Floats floats(Role role, uint32_t rows, uint32_t columns, Change change) const {
    const TensorReader reader = source(role, index, rows, columns);
    Floats all(size_t{rows} * columns);
    Floats values(columns);
    for (uint32_t row = 0; row < rows; ++row) {
      reader.read_row(row, values);
      for (size_t i = 0; i < columns; ++i)
        all[i * rows + row] = core::flush_tiny(change(values[i]));
    }
    if (!core::is_finite(core::max_abs(all)))
      fail(reader.name, " holds a value that is not finite");
    return all;
  }

  [[nodiscard]] Floats vector(Role role, uint32_t size) const {
    return floats(role, 1, size, std::identity());
  }

  [[nodiscard]] Floats norm(Role role, uint32_t size, float gain = 1) const {
    const float offset = blueprint.features.norms_from_zero ? 1 : 0;
    return floats(role, 1, size, [&](float weight) { return (weight + offset) * gain; });
  }

  void keys_and_values(schema::LayerT& layer) const {
    const core::Shape& s = blueprint.shape;
    const core::LayerShape own = s.layer(index);
    const Features& features = blueprint.features;
    const Order order = rotary_order(blueprint, own, own.kv_heads, own.head_size);
    const TensorReader keys = source(Role::kKey, index, own.kv_size(), s.hidden_size);
    layer.key = pending(Role::kKey, reordered(keys, order), own.kv_size(), s.hidden_size);
    const bool is_one_tensor = features.keys_are_values && own.kind == core::LayerKind::kAttention;
    layer.value = is_one_tensor ? pending(Role::kValue, keys, own.kv_size(), s.hidden_size)
                                : matrix(Role::kValue, own.kv_size(), s.hidden_size);
    if (features.qkv_bias) {
      layer.key_bias = reordered_values(vector(Role::kKeyBias, own.kv_size()), order);
      layer.value_bias = vector(is_one_tensor ? Role::kKeyBias : Role::kValueBias, own.kv_size());
    }
    if (features.head_norms) {
      layer.key_norm =
          reordered_values(norm(Role::kKeyNorm, own.head_size), rotary_order(blueprint, own, 1, 0));
    }
    if (features.gemma4) layer.value_norm.assign(own.head_size, 1);
    layer.keys = no_conditioning(draft.shape.layer(index).kv_size());
    layer.values = no_conditioning(draft.shape.layer(index).kv_size());
  }

  void attention(schema::LayerT& layer) const {
    const core::Shape& s = blueprint.shape;
    const core::LayerShape own = s.layer(index);
    const Features& features = blueprint.features;
    const uint32_t stride = s.gated_attention ? 2 * own.head_size : own.head_size;
    const Order query_order = rotary_order(blueprint, own, s.heads, stride);
    const TensorReader queries = source(Role::kQuery, index, s.heads * stride, s.hidden_size);
    layer.query =
        pending(Role::kQuery, reordered(queries, query_order), own.query_size(), s.hidden_size);
    if (s.has_tiles(index)) keys_and_values(layer);
    if (s.gated_attention) {
      Order gates(own.query_size());
      for (uint32_t i = 0; i < gates.size(); ++i)
        gates[i] = i + (i / own.head_size + 1) * own.head_size;
      layer.output_gate =
          pending(Role::kOutputGate, reordered(queries, gates), own.query_size(), s.hidden_size);
    }
    layer.output = matrix(Role::kAttentionOutput, s.hidden_size, own.query_size());
    if (features.qkv_bias) {
      if (s.gated_attention) fail("gated attention with biases is not supported");
      layer.query_bias = reordered_values(vector(Role::kQueryBias, own.query_size()), query_order);
    }
    if (features.output_bias) layer.output_bias = vector(Role::kOutputBias, s.hidden_size);
    if (features.head_norms) {
      const Order order = rotary_order(blueprint, own, 1, 0);
      const float gain =
          features.gemma4 ? std::sqrt(static_cast<float>(own.head_size)) : blueprint.query_gain;
      layer.query_norm = reordered_values(norm(Role::kQueryNorm, own.head_size, gain), order);
    }
    layer.unturned = blueprint.unturned[index];
  }

  void feed_forward(schema::LayerT& layer) const {
    const uint32_t hidden = blueprint.shape.hidden_size;
    const uint32_t size = blueprint.shape.sizes[index].ffn_size;
    layer.ffn_norm = norm(Role::kFfnNorm, hidden);
    if (blueprint.features.fused_up) {
      const TensorReader both = source(Role::kGate, index, 2 * size, hidden);
      layer.gate = pending(Role::kGate, both, size, hidden);
      layer.up = pending(Role::kUp, rows_from(both, size, size), size, hidden);
    } else {
      layer.gate = matrix(Role::kGate, size, hidden);
      layer.up = matrix(Role::kUp, size, hidden);
    }
    layer.down = matrix(Role::kDown, hidden, size);
  }

  [[nodiscard]] std::unique_ptr<schema::PerLayerWeightsT> per_layer_weights() const {
    const uint32_t hidden = blueprint.shape.hidden_size;
    const uint32_t size = draft.shape.per_layer_size;
    const TensorReader of_all =
        source(Role::kPerLayerProjection, index, draft.shape.layers * size, hidden);
    auto weights = std::make_unique<schema::PerLayerWeightsT>();
    weights->projection =
        pending(Role::kPerLayerProjection, rows_from(of_all, index * size, size), size, hidden);
    weights->gate = matrix(Role::kPerLayerGate, size, hidden);
    weights->output = matrix(Role::kPerLayerOutput, hidden, size);
    weights->output_norm = norm(Role::kPerLayerOutputNorm, hidden);
    return weights;
  }

  [[nodiscard]] std::unique_ptr<schema::PerLayerEmbeddingsT> per_layer_embeddings() const {
    const core::Shape& s = draft.shape;
    auto embeddings = std::make_unique<schema::PerLayerEmbeddingsT>();
    embeddings->size = s.per_layer_size;
    embeddings->norm = norm(Role::kPerLayerNorm, s.per_layer_size);
    embeddings->records =
        pending(Role::kPerLayerTable,
                source(Role::kPerLayerTable, index, s.vocabulary, s.layers * s.per_layer_size),
                s.vocabulary * s.record_rows(), core::kStripSize);
    embeddings->checksums.resize(s.vocabulary);
    return embeddings;
  }

  void recurrent(schema::LayerT& layer, core::LayerKind kind) const {
    const core::Shape& s = draft.shape;
    layer.input = matrix(Role::kInput, s.input_size(kind), s.hidden_size);
    layer.convolution = floats(Role::kConvolution, s.convolved_size(kind), s.taps, std::identity());
    if (kind == core::LayerKind::kDelta) {
      const uint32_t heads = s.delta.value_heads;
      layer.output_gate = matrix(Role::kOutputGate, s.delta.values(), s.hidden_size);
      layer.decay = matrix(Role::kDecay, heads, s.hidden_size);
      layer.strength = matrix(Role::kStrength, heads, s.hidden_size);
      layer.decay_bias = vector(Role::kDecayBias, heads);
      layer.decay_rate = floats(Role::kDecayRate, 1, heads, [&](float stored) {
        return blueprint.features.negative_decay
                   ? -stored
                   : static_cast<float>(std::exp(std::min(static_cast<double>(stored), 80.0)));
      });
      layer.state_norm = vector(Role::kStateNorm, s.delta.value_size);
    }
    layer.output = matrix(Role::kRecurrentOutput, s.hidden_size, s.mixed_size(s.layer(index)));
  }

  [[nodiscard]] std::unique_ptr<schema::LayerT> layer() const {
    const core::Shape& s = draft.shape;
    const core::LayerShape own = s.layer(index);
    auto layer = std::make_unique<schema::LayerT>();
    // A size is stored only where it is not the model's.
    if (own.kv_heads != draft.model.kv_heads) layer->kv_heads = own.kv_heads;
    if (own.head_size != draft.model.head_size) layer->head_size = own.head_size;
    if (own.ffn_size != draft.model.ffn_size) layer->ffn_size = own.ffn_size;
    layer->kind = static_cast<schema::LayerKind>(s.kinds[index]);
    const uint32_t hidden = blueprint.shape.hidden_size;
    layer->attention_norm = norm(Role::kMixerNorm, hidden);
    if (core::attends(s.kinds[index])) {
      attention(*layer);
    } else {
      recurrent(*layer, s.kinds[index]);
    }
    feed_forward(*layer);
    if (blueprint.features.gemma) {
      layer->output_norm = norm(Role::kMixerOutputNorm, hidden);
      layer->down_norm = norm(Role::kDownNorm, hidden);
    }
    if (s.per_layer_size > 0) layer->per_layer = per_layer_weights();
    if (blueprint.features.gemma4) layer->stream_scale = vector(Role::kStreamScale, 1)[0];
    return layer;
  }
};

// False if a value is out of range.
bool write_row(const TensorReader& reader, const core::Matrix& matrix, uint32_t row,
               std::byte* panel) {
  const size_t lane = row % core::kPanelRows;
  if (reader.type != matrix.type || matrix.type == core::WeightType::kF16) {
    std::vector<float> values(matrix.columns);
    reader.read_row(row, values);
    return core::pack_row(matrix.type, values, lane, panel);
  }
  std::vector<core::WeightStrip> strips(matrix.strips());
  reader.read_strips(row, strips);
  for (const core::WeightStrip& strip : strips) {
    if (!core::is_finite(core::from_f16(strip.scale) + core::from_f16(strip.extra))) return false;
    strip.write(matrix.type, lane, panel);
    panel += core::weight_strip_bytes(matrix.type);
  }
  return true;
}

// Each head of a tile has the same frequencies. Channels that do not turn, and padding, have 0.
Floats tile_frequencies(Floats of_head, const core::LayerShape& layer) {
  of_head.resize(layer.own_size / 2);
  Floats all;
  for (uint32_t head = 0; head < layer.joined; ++head)
    all.insert(all.end(), of_head.begin(), of_head.end());
  all.resize(layer.head_size / 2);
  return all;
}

std::unique_ptr<schema::SmallHeads> stored_heads(core::SmallHeads heads) {
  return heads.size == 0 ? nullptr : std::make_unique<schema::SmallHeads>(heads.size, heads.joined);
}

void describe(const Blueprint& blueprint, const core::Shape& shape, schema::ModelT& model) {
  const core::LayerShape usual = shape.first_of(core::LayerKind::kAttention);
  model.family = blueprint.family;
  for (size_t number = 0; core::numbered_family(number) != nullptr; ++number) {
    if (blueprint.family != core::numbered_family(number)) continue;
    model.architecture = static_cast<schema::Architecture>(number);
    model.family.clear();
  }
  model.hidden_size = shape.hidden_size;
  model.ffn_size = usual.ffn_size;
  model.heads = shape.heads;
  model.kv_heads = usual.kv_heads;
  model.head_size = usual.head_size;
  model.vocabulary = shape.vocabulary;
  model.trained_context = shape.trained_context;
  model.window = shape.window;
  model.convolution_taps = shape.taps;
  model.shared_layers = shape.shared_layers;
  model.logit_cap = blueprint.logit_cap;
  model.norm_epsilon = blueprint.norm_epsilon;
  model.rotation_seed = kRotationSeed;
  model.sampling = std::make_unique<schema::SamplingT>();
  model.small_heads = stored_heads(shape.small_heads);
  model.window_small_heads = stored_heads(shape.window_small_heads);
  model.rope_frequencies = tile_frequencies(blueprint.rope, usual);
  if (shape.has(core::LayerKind::kWindow)) {
    model.window_rope_frequencies =
        tile_frequencies(blueprint.window_rope, shape.first_of(core::LayerKind::kWindow));
  }
  if (blueprint.features.gemma) {
    model.activation = schema::Activation::Gelu;
    model.embedding_scale = std::sqrt(static_cast<float>(blueprint.shape.hidden_size));
  }
  if (shape.has(core::LayerKind::kDelta)) {
    model.delta = std::make_unique<schema::DeltaT>();
    model.delta->key_heads = shape.delta.key_heads;
    model.delta->value_heads = shape.delta.value_heads;
    model.delta->key_size = shape.delta.key_size;
    model.delta->value_size = shape.delta.value_size;
    model.delta->alternating = shape.delta.alternating;
  }
}

// Only norms read the stream. So it can be kept divided by the residual multiplier, if their
// epsilon shrinks to match. That would be wrong for a model with other norms, such as those of
// heads.
void apply(const Multipliers& multipliers, schema::ModelT& model) {
  model.embedding_scale *= multipliers.embedding / multipliers.residual;
  model.norm_epsilon /= multipliers.residual * multipliers.residual;
  model.rope_gain = std::sqrt(multipliers.scores);
  for (float& weight : model.output_norm) weight *= multipliers.logits;
}

}  // namespace

std::vector<float> rope_frequencies(double base, uint32_t channels) {
  std::vector<float> frequencies;
  for (uint32_t i = 0; i < channels; i += 2) {
    frequencies.push_back(1.0F /
                          static_cast<float>(std::pow(base, static_cast<double>(i) / channels)));
  }
  return frequencies;
}

Draft::Draft(const Blueprint& blueprint, const TensorSource& source)
    : shape(runnable_shape(blueprint.shape)), tied_output(blueprint.features.tied_output) {
  describe(blueprint, shape, model);
  Reader reader{*this, blueprint, source};
  for (; reader.index < shape.layers; ++reader.index) model.layers.push_back(reader.layer());
  const uint32_t hidden = blueprint.shape.hidden_size;
  model.output_norm = reader.norm(Role::kOutputNorm, hidden);
  if (!tied_output) model.output = reader.matrix(Role::kOutput, shape.vocabulary, hidden);
  model.embedding = reader.matrix(Role::kEmbedding, shape.vocabulary, hidden);
  if (shape.per_layer_size > 0) model.per_layer = reader.per_layer_embeddings();
  pad_stream(hidden, model);
  apply(blueprint.multipliers, model);
}

void Draft::PendingMatrix::write_panel(core::WeightType type, uint32_t index,
                                       std::byte* panel) const {
  const uint32_t first = index * core::kPanelRows;
  for (uint32_t row = first; row < std::min(first + core::kPanelRows, stored->rows); ++row) {
    if (!write_row(reader, layout(type), row, panel)) {
      fail(reader.name, " holds a value that is not finite or is beyond 65,504");
    }
  }
}

std::vector<size_t> Draft::matrices_of(uint32_t layer) const {
  std::vector<size_t> indices;
  for (size_t i = 0; i < matrices.size(); ++i) {
    if (matrices[i].layer == layer) indices.push_back(i);
  }
  return indices;
}

uint64_t Draft::weight_count() const {
  uint64_t count = 0;
  for (const PendingMatrix& matrix : matrices)
    count += uint64_t{matrix.stored->rows} * matrix.stored->columns;
  return count;
}

void Draft::finish_end_tokens() {
  std::vector<uint32_t>& ends = model.end_tokens;
  if (model.chat) ends.push_back(model.chat->turn_end);
  // One that is out of range can never be drawn, and transformers accepts it.
  std::erase_if(ends, [&](uint32_t token) { return token >= shape.vocabulary; });
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
}

}  // namespace thimble::tools
