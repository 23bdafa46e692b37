#include "tools/calibrate/layer_runner.hpp"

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

LayerRunner::LayerRunner(const HostedModel& model, const Options& options, size_t longest_text)
    : hosted_(model, with_f16_cache(options, longest_text)),
      machine_(&core::unwrap(hosted_.pool.get())->engine.machine),
      tokens_(longest_text) {
  const auto rows = static_cast<uint32_t>(longest_text);
  const uint32_t blocks = core::ceil_div(rows, core::kBlockTokens);
  for (uint32_t block = 0; block < blocks; ++block) blocks_.push_back(core::BlockRef::arena(block));
  view_.format = &core::unwrap(hosted_.pool.get())->engine.identity.format;
  view_.blocks = blocks_;

  const auto lay_out = [&](core::Layout layout) {
    residual_ = core::Residual(*machine_, rows, layout);
    forward_ = core::Forward(*machine_, residual_, rows, rows, layout);
    view_.arena = {layout.take<std::byte>(uint64_t{blocks} * view_.format->block_bytes()).data(),
                   blocks};
    view_.state = layout.take<std::byte>(machine_->state.bytes());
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
  Stream stream(text.size() * embedding.columns);
  const core::Rows rows{stream, embedding.columns};
  machine_->tasks.run(static_cast<uint32_t>(text.size()), [&](uint32_t i, uint32_t) {
    core::unpack_row(embedding, text[i], rows[i]);
    core::restore_row(gains, rows[i]);
    for (float& value : rows[i]) value *= model().embedding_scale;
  });
  return stream;
}

void LayerRunner::run(const core::Layer& layer, Stream& stream, LayerWatch watch) {
  const core::StatePart own = state_part(model().shape, machine_->window_format, layer.index);
  std::ranges::fill(view_.state.subspan(own.offset, own.bytes), std::byte{0});
  const std::span<float> rows = residual_.rows().values.first(stream.size());
  std::ranges::copy(stream, rows.begin());

  core::LayerObserver observer{.user = &watch};
  if (watch.attention) {
    observer.observe = [](void* user, const LayerView& view) {
      static_cast<LayerWatch*>(user)->attention(view);
    };
  }
  if (watch.input) {
    observer.observe_input = [](void* user, core::LayerInput which, const core::Activations& in) {
      static_cast<LayerWatch*>(user)->input(which, in);
    };
  }
  // Only a run that wants logits goes through all of the last layer.
  core::Run run{.tokens = std::span(tokens_).first(stream.size() / model().shape.hidden_size),
                .view = view_,
                .logit_rows = 1};
  check(forward_.decoder_layer(layer, core::Batch({&run, 1}), observer));
  check(run.status);
  std::ranges::copy(rows, stream.begin());
}

Floats LayerRunner::normalised(Stream rows) const {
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

void undo_rope(std::span<const float> frequencies, uint32_t position, std::span<float> key) {
  std::array<float, turboquant::kMaxSize> phases{};
  core::rope_phases(frequencies, position, phases);
  for (size_t i = frequencies.size(); i < key.size(); ++i) phases[i] = -phases[i];
  core::rope(key, phases.data(), key);
}

}  // namespace thimble::tools
