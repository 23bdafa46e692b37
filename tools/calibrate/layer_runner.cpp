#include "tools/calibrate/layer_runner.hpp"

#include <numeric>

#include "runtime/api/handles.hpp"

namespace thimble::tools {
namespace {

Options with_f16_cache(Options options, size_t tokens) {
  options.context = static_cast<uint32_t>(tokens);
  options.kv = "f16";
  options.checkpoints = THIMBLE_NO_CHECKPOINTS;
  return options;
}

}  // namespace

size_t tokens_in(const Texts& texts) {
  size_t tokens = 0;
  for (const auto& text : texts) tokens += text.size();
  return tokens;
}

uint32_t last_reader_of(const core::Shape& shape, uint32_t layer) {
  uint32_t last = layer;
  for (uint32_t index = shape.owning_layers(); index < shape.layers; ++index) {
    if (shape.owner_of(index) == layer) last = index;
  }
  return last;
}

LayerRunner::LayerRunner(const HostedModel& model, const Options& options, size_t longest_text)
    : hosted_(model, with_f16_cache(options, longest_text)),
      machine_(core::unwrap(hosted_.pool.get())->engine.machine),
      tokens_(longest_text) {
  const auto rows = static_cast<uint32_t>(longest_text);
  const uint32_t blocks = core::ceil_div(rows, core::kBlockTokens);
  for (uint32_t block = 0; block < blocks; ++block) blocks_.push_back(core::BlockRef::arena(block));
  view_.format = &core::unwrap(hosted_.pool.get())->engine.identity.format;
  view_.blocks = blocks_;
  uint64_t state_bytes = machine_.state.bytes();
  if (machine_.shape().shared_layers > 0) {
    // A shared layer comes to a text after its owner has been through all of it.
    machine_.ring_tiles = std::max(machine_.ring_tiles, blocks);
    state_bytes += uint64_t{blocks} * machine_.window_format.block_bytes();
  }

  const auto lay_out = [&](core::Layout layout) {
    residual_ = core::Residual(machine_, rows, layout);
    forward_ = core::Forward(machine_, residual_, rows, rows, layout);
    view_.arena = {layout.take<std::byte>(uint64_t{blocks} * view_.format->block_bytes()).data(),
                   blocks};
    view_.state = layout.take<std::byte>(state_bytes);
    return layout.used();
  };
  check(memory_.map_arena(lay_out(core::Layout()), false));
  lay_out(core::Layout(memory_.bytes().data()));

  // Every text starts at position 0, so the phases that this leaves serve them all.
  core::Run run{.tokens = tokens_};
  residual_.embed(core::Batch({&run, 1}));
}

Stream LayerRunner::embed(std::span<const Token> text, const core::Matrix& embedding,
                          std::span<const float> gains) const {
  Stream stream;
  stream.rows.resize(text.size() * embedding.columns);
  const core::Rows rows{stream.rows, embedding.columns};
  machine_.tasks.run(static_cast<uint32_t>(text.size()), [&](uint32_t i, uint32_t) {
    core::unpack_row(embedding, text[i], rows[i]);
    core::restore_row(gains, rows[i]);
    for (float& value : rows[i]) value *= model().embedding_scale;
  });
  if (model().shape.per_layer_size == 0) return stream;
  Stream::Start start{stream.rows, {text.begin(), text.end()}};
  if (per_layer_) {
    start.records = per_layer_->records(text);
    std::iota(start.tokens.begin(), start.tokens.end(), Token{0});
  }
  stream.start = std::make_shared<Stream::Start>(std::move(start));
  return stream;
}

void LayerRunner::store_again(const core::Layer& layer, const Stream::KeysAndValues& stored) const {
  const core::LayerShape& shape = layer.shape;
  const auto tokens = static_cast<uint32_t>(stored.keys.size() / shape.kv_size());
  const core::LayerRun run{machine_, layer, view_, {0, tokens}};
  const core::LayerCodec codec = run.codec();
  for (uint32_t position = 0; position < tokens; ++position) {
    for (uint32_t head = 0; head < shape.kv_heads; ++head) {
      const size_t at = (size_t{position} * shape.kv_heads + head) * shape.head_size;
      std::byte* tile = run.open_tile(head, position);
      if (!codec.write(core::Side::kKey, head, position, &stored.keys[at], tile) ||
          !codec.write(core::Side::kValue, head, position, &stored.values[at], tile)) {
        check(core::kNotFinite);
      }
    }
  }
}

void LayerRunner::run(core::Layer layer, Stream& stream, LayerWatch watch) {
  const core::Shape& shape = model().shape;
  const core::StatePart own = state_part(shape, machine_.window_format, layer.index);
  std::ranges::fill(view_.state.subspan(own.offset, own.bytes), std::byte{0});
  const std::span<float> rows = residual_.rows().values.first(stream.rows.size());
  std::ranges::copy(stream.rows, rows.begin());
  // Only rows that want logits go through all of the last layers.
  const auto tokens = static_cast<uint32_t>(stream.rows.size() / shape.hidden_size);
  core::Run run{.tokens = std::span(tokens_).first(tokens), .view = view_, .logit_rows = tokens};

  if (stream.start) {
    std::ranges::copy(stream.start->embedded, residual_.embedded().values.begin());
    run.tokens = stream.start->tokens;
  }
  if (per_layer_) {
    per_layer_->put_in(layer);
    layer.per_layer.records = stream.start->records.view();
  }

  Stream::KeysAndValues& shared = stream.shared[layer.shape.kind];
  if (layer.is_shared()) store_again(layer, shared);
  watch.attention = [&, outer = watch.attention](LayerView view) {
    if (layer.is_shared()) {
      view.rows.tiled.keys.values = shared.keys;
      view.rows.tiled.values.values = shared.values;
    } else if (last_reader_of(shape, layer.index) != layer.index) {
      const size_t count = size_t{tokens} * layer.shape.kv_size();
      shared.keys.assign(view.rows.tiled.keys.values.data(),
                         view.rows.tiled.keys.values.data() + count);
      shared.values.assign(view.rows.tiled.values.values.data(),
                           view.rows.tiled.values.values.data() + count);
    }
    if (outer) outer(view);
  };

  core::LayerObserver observer{.user = &watch};
  observer.observe = [](void* user, const LayerView& view) {
    static_cast<LayerWatch*>(user)->attention(view);
  };
  if (watch.input) {
    observer.observe_input = [](void* user, core::LayerInput which, const core::Activations& in) {
      static_cast<LayerWatch*>(user)->input(which, in);
    };
  }
  check(forward_.decoder_layer(layer, core::Batch({&run, 1}), observer));
  check(run.status);
  std::ranges::copy(rows, stream.rows.begin());
}

Floats LayerRunner::normalised(Floats rows) const {
  const size_t width = model().shape.hidden_size;
  for (size_t at = 0; at < rows.size(); at += width) {
    const auto row = std::span(rows).subspan(at, width);
    core::rms_norm(row, model().output_norm, model().norm_epsilon, row);
  }
  return rows;
}

Floats project(const core::Machine& machine, const core::Matrix& matrix, Floats inputs,
               std::span<const float> gains) {
  const auto tokens = static_cast<uint32_t>(inputs.size() / matrix.columns);
  for (uint32_t token = 0; token < tokens; ++token) {
    machine.backend->rotate_input(gains, core::Rows{inputs, matrix.columns}[token]);
  }
  std::vector<core::ActivationStrip> strips(inputs.size() / core::kStripSize);
  machine.backend->quantize(inputs, strips.data());
  Floats out(size_t{tokens} * matrix.rows);
  core::multiply(machine, {{matrix, out.data()}}, {inputs.data(), strips.data(), tokens});
  return out;
}

size_t tiled_channel(const core::LayerShape& layer, uint32_t column) {
  const uint32_t half = layer.own_size / 2;
  const uint32_t channel = column % layer.own_size;
  return layer.query_start(column / layer.own_size) + channel / half * (layer.head_size / 2) +
         channel % half;
}

Floats frequencies_of(const core::Model& model, const core::Layer& layer) {
  const std::span<const float> own = model.rope_frequencies(layer.shape.kind);
  return layer.unturned ? Floats(own.size()) : Floats(own.begin(), own.end());
}

void undo_rope(std::span<const float> frequencies, uint32_t position, std::span<float> key) {
  std::array<float, turboquant::kMaxSize> phases{};
  core::rope_phases(frequencies, position, phases);
  for (size_t i = frequencies.size(); i < key.size(); ++i) phases[i] = -phases[i];
  core::rope(key, phases.data(), key);
}

}  // namespace thimble::tools
