// The product of the inputs with themselves is most of the work, so the runtime's 8-bit kernels
// make it. They are ten times as fast as portable floats, and give the same bits on any backend.
#include "tools/weights/covariance.hpp"

#include "codecs/half.hpp"

namespace thimble::tools {
namespace {

// Position 0 has huge inputs. If it counted in full, it would be all that the weights served.
constexpr float kLongestRow = 5;  // times the median
// Brings the strips' scales well within the range of an f16.
constexpr float kUsualValue = 16;

// What each token's row is multiplied by.
Floats row_factors(std::span<const float> inputs, size_t channels) {
  Floats sizes;
  for (size_t at = 0; at < inputs.size(); at += channels) {
    const auto row = inputs.subspan(at, channels);
    sizes.push_back(std::sqrt(core::dot(row, row) / static_cast<float>(channels)));
  }
  if (!core::is_finite(core::max_abs(sizes))) check(core::kNotFinite);
  Floats sorted = sizes;
  std::ranges::sort(sorted);
  const float median = sorted[sorted.size() / 2] + core::kTiny;
  for (float& size : sizes) size = kUsualValue / std::max(median, size / kLongestRow);
  return sizes;
}

// The inputs with a row for each channel, twice over: as a matrix of weights, and as activations.
struct Operands {
  Operands(const core::Machine& machine, std::span<const float> inputs, uint32_t channels) {
    const Floats factors = row_factors(inputs, channels);
    const auto tokens = static_cast<uint32_t>(factors.size());
    matrix = {nullptr, core::WeightType::kQ8, channels, core::round_up(tokens, core::kStripSize)};
    bytes.resize(matrix.bytes());
    matrix.data = bytes.data();
    strips.resize(size_t{channels} * matrix.strips());
    machine.tasks.run(matrix.panels(), [&](uint32_t panel, uint32_t) {
      const size_t first = size_t{panel} * core::kPanelRows;
      Floats rows(size_t{core::kPanelRows} * matrix.columns);
      for (size_t token = 0; token < tokens; ++token) {
        for (size_t lane = 0; lane < core::kPanelRows; ++lane) {
          rows[lane * matrix.columns + token] =
              inputs[token * channels + first + lane] * factors[token];
        }
      }
      machine.backend->quantize(rows, &strips[first * matrix.strips()]);
      for (size_t lane = 0; lane < core::kPanelRows; ++lane) copy_to_matrix(panel, lane);
    });
  }

  // Both operands get the same scales, so that their product is symmetric.
  void copy_to_matrix(size_t panel, size_t lane) {
    std::byte* to = &bytes[panel * matrix.panel_bytes()];
    const size_t first = (panel * core::kPanelRows + lane) * matrix.strips();
    for (core::ActivationStrip& strip : std::span(strips).subspan(first, matrix.strips())) {
      const uint16_t scale = core::to_f16(strip.scale);
      strip.scale = core::from_f16(scale);
      core::store(to + 2 * lane, scale);
      for (size_t quad = 0; quad < core::kSlabQuads; ++quad) {
        std::memcpy(to + core::kWeightScaleBytes + core::low_field(8, quad).offset + 4 * lane,
                    &strip.codes[4 * quad], 4);
      }
      to += core::weight_strip_bytes(matrix.type);
    }
  }

  core::Matrix matrix;
  std::vector<std::byte> bytes;
  std::vector<core::ActivationStrip> strips;
};

}  // namespace

void Covariance::add(const core::Machine& machine, std::span<const float> inputs) {
  constexpr uint32_t kRowsInTask = core::kStripSize;
  const Operands operands(machine, inputs, channels_);
  const uint32_t parts = channels_ / kRowsInTask;
  std::vector<Floats> products(machine.tasks.threads, Floats(size_t{kRowsInTask} * channels_));
  machine.tasks.run(parts, [&](uint32_t task, uint32_t worker) {
    // Later rows are longer. Taking them from both ends in turn keeps the threads level.
    const uint32_t first = (task % 2 == 0 ? task / 2 : parts - 1 - task / 2) * kRowsInTask;
    const uint32_t end = first + kRowsInTask;
    const core::Activations rows{
        nullptr, &operands.strips[size_t{first} * operands.matrix.strips()], kRowsInTask};
    const core::Rows product{products[worker], channels_};
    machine.backend->multiply(operands.matrix, {0, end / core::kPanelRows}, rows,
                              product.values.data());
    for (uint32_t i = first; i < end; ++i) {
      core::add_to(core::Rows{sums_, channels_}[i], product[i - first].first(end));
    }
  });
}

}  // namespace thimble::tools
