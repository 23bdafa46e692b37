#include "tools/weights/candidates.hpp"

#include "tools/util/parallel.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kRowsAtOnce = 256;

std::vector<Covariance> empty_inputs(const core::Shape& shape, uint32_t layer) {
  const core::LayerShape own = shape.layer(layer);
  return {Covariance(shape.hidden_size), Covariance(shape.mixed_size(own)),
          Covariance(shape.hidden_size), Covariance(own.ffn_size)};
}

}  // namespace

Candidates::Candidates(const Draft& draft, const Path& beside)
    : draft_(draft), file_(beside), inputs_(empty_inputs(draft.shape, 0)) {
  uint64_t bytes = 0;
  for (const Draft::PendingMatrix& matrix : draft.matrices) {
    Entry& entry = entries_.emplace_back();
    for (size_t width = 0; width < kRotatedTypes.size(); ++width) {
      entry.offsets[width] = bytes;
      bytes += matrix.layout(kRotatedTypes[width]).bytes();
    }
  }
}

void Candidates::observe(const core::Machine& machine, core::LayerInput which,
                         const core::Activations& input) {
  Covariance& covariance = inputs_[static_cast<size_t>(which)];
  covariance.add(machine, {input.values, size_t{input.tokens} * covariance.channels()});
}

void Candidates::round_layer(const core::Machine& machine, uint32_t layer) {
  for (size_t input = 0; input < inputs_.size(); ++input) {
    std::vector<size_t> readers = draft_.matrices_of(layer);
    std::erase_if(readers, [&](size_t i) {
      return input_of(draft_.matrices[i].role) != static_cast<core::LayerInput>(input);
    });
    round_together(machine, inputs_[input], readers);
  }
  inputs_.clear();
  if (layer + 1 < draft_.shape.layers) inputs_ = empty_inputs(draft_.shape, layer + 1);
}

void Candidates::round_embedding_and_output(const core::Machine& machine,
                                            const Covariance& output_inputs) {
  round_together(machine, output_inputs, {draft_.output_index()});
  if (draft_.tied_output) return;
  // With no inputs to go by, an error counts the same in every channel.
  round_together(machine, Covariance(draft_.shape.hidden_size), {draft_.embedding_index()});
}

void Candidates::round_together(const core::Machine& machine, const Covariance& inputs,
                                const std::vector<size_t>& matrices) {
  std::vector<Draft::PendingMatrix> sources;
  sources.reserve(matrices.size());
  for (const size_t i : matrices) sources.push_back(draft_.matrices[i]);
  const Rounder rounder(machine, inputs, sources, matrices[0]);
  for (const size_t i : matrices) round_matrix(machine.tasks, rounder, i);
  draft_.release_source();
}

void Candidates::round_matrix(const core::Tasks& tasks, const Rounder& rounder, size_t matrix) {
  constexpr size_t kWidths = kRotatedTypes.size();
  const Draft::PendingMatrix pending = rotated(draft_.matrices[matrix], rounder.gains());
  Entry& entry = entries_[matrix];
  entry.gains = rounder.gains();
  std::vector<double> losses(core::ceil_div(pending.stored->rows, kRowsAtOnce) * kWidths);
  run_in_parallel(tasks, losses.size(), [&](size_t task) {
    const size_t width = task % kWidths;
    const core::Matrix whole = pending.layout(kRotatedTypes[width]);
    const auto first = static_cast<uint32_t>(task / kWidths) * kRowsAtOnce;
    const core::Range rows{first, std::min(first + kRowsAtOnce, whole.rows)};
    const RoundedRows rounded = rounder.round(pending.reader, rows, whole.type);
    losses[task] = rounded.loss;

    const size_t first_panel = first / core::kPanelRows;
    const size_t panels_end = core::ceil_div(rows.size(), core::kPanelRows) * whole.panel_bytes();
    const std::span bytes = rounded.bytes;
    const uint64_t start = entry.offsets[width];
    file_.write_at(start + first_panel * whole.panel_bytes(), bytes.first(panels_end));
    file_.write_at(start + whole.row_scales_offset(first_panel), bytes.subspan(panels_end));
  });
  for (size_t task = 0; task < losses.size(); ++task) entry.losses[task % kWidths] += losses[task];
}

LoadedMatrix Candidates::load(size_t matrix, size_t width) const {
  const Entry& entry = entries_[matrix];
  const core::Matrix layout = draft_.matrices[matrix].layout(kRotatedTypes[width]);
  return {layout, file_.read_at(entry.offsets[width], layout.bytes()), entry.gains};
}

MatrixSource Candidates::source(WidthChoice choice) const {
  return [this, choice = std::move(choice)](size_t matrix) { return load(matrix, choice[matrix]); };
}

}  // namespace thimble::tools
