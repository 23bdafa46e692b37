#include "tools/calibrate/sensitivity.hpp"

#include "tools/calibrate/observe.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

using Floats = std::vector<float>;

constexpr uint8_t kProbeBits = 4;

// A cache of one layer, in which any layer's attention can be run again at other widths.
class Probe {
 public:
  Probe(const core::Machine& machine, uint32_t tokens, core::Widths widths) : widths_(widths) {
    const uint32_t count = core::ceil_div(tokens, core::kBlockTokens);
    const size_t block_bytes = format_of(machine.shape().widest()).block_bytes();
    const auto carve = [&](core::Layout& layout) {
      tiles_ = {layout.take<std::byte>(uint64_t{count} * block_bytes).data(), count};
      attention_ = core::Attention(machine, tokens, layout);
    };
    core::Layout counter;
    carve(counter);
    check(memory_.map_arena(counter.used(), false));
    core::Layout layout(memory_.bytes().data());
    carve(layout);
    for (uint32_t i = 0; i < count; ++i) blocks_.push_back(core::BlockRef::arena(i));
  }
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;

  [[nodiscard]] Floats attend(const LayerView& view) const {
    core::Layer layer = view.layer;
    layer.index = 0;
    const core::LayerShape& s = layer.shape;
    const core::KvFormat format = format_of(s);
    const core::KvView cache{.format = &format, .blocks = blocks_, .arena = tiles_};
    const core::LayerRun run{layer, cache, view.positions};
    const core::AttentionRows& rows = view.rows;
    for (uint32_t token = 0; token < run.positions.size(); ++token) {
      for (uint32_t head = 0; head < s.kv_heads; ++head) {
        const size_t at = size_t{head} * s.head_size;
        if (!attention_.write(run, core::Side::kKey, head, token,
                              rows.keys[token].subspan(at, s.head_size)) ||
            !attention_.write(run, core::Side::kValue, head, token,
                              rows.values[token].subspan(at, s.head_size))) {
          fail("the model computed a key or value that is not finite");
        }
      }
    }
    Floats out(size_t{run.positions.size()} * s.query_size());
    check(run.for_each_part([&](const core::LayerRun& part) {
      const uint32_t row = part.positions.begin;
      attention_.attend(part, rows.queries[row].data(), &out[size_t{row} * s.query_size()]);
      return core::Status{};
    }));
    for (size_t i = 0; i < size_t{run.positions.size()} * rows.gates.width; ++i)
      out[i] *= core::sigmoid(rows.gates.values[i]);
    return out;
  }

 private:
  [[nodiscard]] core::KvFormat format_of(const core::LayerShape& layer) const {
    return {{.layers = 1, .sizes = {{{layer.kv_heads, layer.head_size, 0}}}}, {widths_}};
  }

  core::Widths widths_;
  posix::Mapping memory_;
  core::TileRegion<std::byte> tiles_;
  core::Attention attention_;
  std::vector<core::BlockRef> blocks_;
};

Floats project(const core::Machine& machine, const core::Matrix& matrix, const Floats& rows) {
  const auto tokens = static_cast<uint32_t>(rows.size() / matrix.columns);
  std::vector<core::ActivationStrip> blocks(rows.size() / core::kStripSize);
  machine.backend->quantize(rows, blocks.data());
  Floats out(size_t{tokens} * matrix.rows);
  machine.tasks.split(matrix.panels(), 2, [&](core::Range panels, uint32_t) {
    machine.backend->multiply(matrix, panels, {rows.data(), blocks.data(), tokens}, out.data());
  });
  return out;
}

// What the norm after a projection, if it has one, multiplies each of these outputs by.
Floats norm_gains(const core::Machine& machine, const core::Projection& projection,
                  const Floats& outputs) {
  Floats gains(outputs.size(), 1);
  const size_t width = projection.norm.size();
  for (size_t at = 0; width > 0 && at < outputs.size(); at += width) {
    const auto row = std::span(outputs).subspan(at, width);
    const float size =
        std::sqrt(core::dot(row, row) / static_cast<float>(width) + machine.model->norm_epsilon);
    for (size_t i = 0; i < width; ++i) gains[at + i] = projection.norm[i] / size;
  }
  return gains;
}

// The mean over tokens of |error|^2 / |stream|^2.
double relative_error(const Floats& error, const Floats& stream, size_t width) {
  double sum = 0;
  for (size_t at = 0; at < error.size(); at += width) {
    const auto e = std::span(error).subspan(at, width);
    const auto x = std::span(stream).subspan(at, width);
    sum += static_cast<double>(core::dot(e, e) / (core::dot(x, x) + core::kTiny));
  }
  return sum * static_cast<double>(width) / static_cast<double>(error.size());
}

}  // namespace

core::Sensitivities estimate_sensitivities(const HostedModel& model, const Options& options,
                                           std::span<const std::vector<Token>> chunks) {
  const auto tokens = static_cast<uint32_t>(chunks[0].size());
  const ObservedModel observed(model, options, tokens);
  const core::Machine& machine = observed.machine();
  const Probe exact(machine, tokens, {});
  const std::array<Probe, 2> probes = {Probe(machine, tokens, {kProbeBits, core::kF16Bits}),
                                       Probe(machine, tokens, {core::kF16Bits, kProbeBits})};
  const double unit = static_cast<double>(turboquant::codebook(kProbeBits)->gaussian_error) *
                      static_cast<double>(chunks.size());

  core::Sensitivities sensitivities{};
  Progress progress("estimating sensitivity",
                    chunks.size() * model.inside().shape.attention_layers());
  for (const std::vector<Token>& chunk : chunks) {
    observed.run(chunk, [&](const LayerView& view) {
      const core::Matrix& output = view.layer.output.matrix;
      const Floats attended = exact.attend(view);
      Floats stream = project(machine, output, attended);
      const Floats gains = norm_gains(machine, view.layer.output, stream);
      for (size_t i = 0; i < stream.size(); ++i)
        stream[i] = stream[i] * gains[i] + view.residual.values[i];
      for (size_t side = 0; side < probes.size(); ++side) {
        Floats error = probes[side].attend(view);
        for (size_t i = 0; i < error.size(); ++i) error[i] -= attended[i];
        error = project(machine, output, error);
        for (size_t i = 0; i < error.size(); ++i) error[i] *= gains[i];
        const double harm = relative_error(error, stream, output.rows);
        sensitivities[view.layer.index][side] += static_cast<float>(std::min(harm, 1e6) / unit);
      }
      progress.add(1);
    });
  }
  return sensitivities;
}

}  // namespace thimble::tools
