#include "tools/weights/rounding.hpp"

// Eigen would cut its products to suit this processor's caches, and that changes their last bits.
#define EIGEN_NO_CPUID
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Cholesky>
#include <numeric>

#include "codecs/half.hpp"

namespace thimble::tools {
namespace {

using Eigen::Index;
using Eigen::MatrixXf;

// Each channel's energy is raised by this share of its own and of the usual one. That keeps the
// factorisation stable, and errors out of directions that the calibration text happened to lack.
constexpr float kDamping = 0.01F;

std::span<float> column_of(MatrixXf& matrix, Index column) {
  return {matrix.col(column).data(), static_cast<size_t>(matrix.rows())};
}

float mean_of(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0F) / static_cast<float>(values.size());
}

MatrixXf damped_covariance(const Covariance& inputs) {
  const Index size = inputs.channels();
  MatrixXf covariance =
      Eigen::Map<const MatrixXf>(inputs.sums().data(), size, size).selfadjointView<Eigen::Upper>();
  Floats energies(covariance.diagonal().begin(), covariance.diagonal().end());
  std::ranges::sort(energies);
  // A few channels can have nearly all the energy, so the median is the usual one.
  const float usual = energies[energies.size() / 2] + 1e-4F * mean_of(energies) + 1;
  covariance.diagonal().array() = covariance.diagonal().array() * (1 + kDamping) + kDamping * usual;
  covariance /= usual;
  return covariance;
}

// The mean square of each column. Every matrix counts alike, however large its weights.
Floats column_energies(std::span<const Draft::PendingMatrix> matrices, size_t columns,
                       float& mean_square) {
  constexpr uint32_t kEnoughRows = 8192;
  Floats all(columns, 0.01F);  // no column is taken to be empty
  Floats row(columns);
  for (const Draft::PendingMatrix& matrix : matrices) {
    Floats sums(columns);
    float count = 0;
    for (uint32_t i = 0; i < matrix.stored->rows;
         i += core::ceil_div(matrix.stored->rows, kEnoughRows)) {
      matrix.reader.read_row(i, row);
      for (size_t j = 0; j < columns; ++j) sums[j] += row[j] * row[j];
      ++count;
    }
    const float mean = mean_of(sums) + core::kTiny;
    for (size_t j = 0; j < columns; ++j) all[j] += sums[j] / mean;
    mean_square = std::max(mean_square, mean / count);
  }
  return all;
}

// Rounding adds errors in proportion to the weights, and the inputs multiply them. Without
// feedback, the best gain would be (the weights' energy / the inputs') to the power 1/4. With it,
// powers of 3/8 and 1/8 measure better. Then each group of channels is scaled so that its weights
// are of one size, since a row has only one scale.
Floats choose_gains(const MatrixXf& covariance, std::span<const Draft::PendingMatrix> matrices,
                    uint64_t seed) {
  float mean_square = 1e-6F;  // at least, so that no gain takes an input near to kTiny
  Floats gains(static_cast<size_t>(covariance.rows()));
  const Floats weights = column_energies(matrices, gains.size(), mean_square);
  const float unit = mean_square / mean_of(weights);
  core::Random random(seed);
  for (size_t first = 0; first < gains.size(); first += core::kRotatedChannels) {
    float energy = 0;
    for (size_t i = first; i < first + core::kRotatedChannels; ++i) {
      const auto channel = static_cast<Index>(i);
      // Square roots are exact on every machine, and std::pow is not.
      const float ratio = weights[i] * std::sqrt(weights[i] / covariance(channel, channel));
      gains[i] = std::sqrt(std::sqrt(ratio));
      energy += weights[i] * unit / (gains[i] * gains[i]);
    }
    const float size = std::sqrt(energy) / core::kRotatedChannels;
    for (size_t i = first; i < first + core::kRotatedChannels; ++i) {
      gains[i] *= random.next() >> 63U != 0 ? -size : size;
    }
  }
  return gains;
}

// Finds the nearest level by a look-up, since every boundary is a multiple of one half.
class LevelFinder {
 public:
  explicit LevelFinder(core::WeightType type) : deviation_(core::row_levels(type).deviation) {
    for (size_t cell = 0; cell < kCells; ++cell) {
      const float middle = (static_cast<float>(cell) + 0.5F - kCells / 2.0F) / 2;
      levels_[cell] = 1e3F;
      for (unsigned code = 0; code < 1U << core::weight_bits(type); ++code) {
        const auto level = static_cast<float>(core::weight_level(type, code));
        if (std::fabs(level - middle) >= std::fabs(levels_[cell] - middle)) continue;
        levels_[cell] = level;
        codes_[cell] = static_cast<uint8_t>(code);
      }
    }
  }

  [[nodiscard]] static size_t cell_of(float value) {
    // In this order a NaN becomes 0.
    const float cell = std::min(std::max(0.0F, 2 * value + kCells / 2.0F), kCells - 1.0F);
    return static_cast<size_t>(static_cast<int>(cell));
  }
  [[nodiscard]] float level(size_t cell) const { return levels_[cell]; }
  [[nodiscard]] uint8_t code(size_t cell) const { return codes_[cell]; }

  // The f16 that suits a row best. One with a long tail needs more than a Gaussian would.
  [[nodiscard]] uint16_t scale_for(std::span<const float> row) const {
    const float gaussian =
        std::sqrt(core::dot(row, row) / static_cast<float>(row.size())) / deviation_;
    float least = std::numeric_limits<float>::infinity();
    uint16_t best = 0;
    for (const float stretch : {0.93F, 1.0F, 1.08F, 1.2F, 1.5F}) {
      const float scale = std::clamp(gaussian * stretch, 0x1p-24F, core::kLargestF16);
      const float inverse = 1 / scale;
      core::Lanes errors{};
      for (size_t i = 0; i < row.size(); ++i) {
        const float error = row[i] - scale * level(cell_of(row[i] * inverse));
        errors[i % core::kLanes] += error * error;
      }
      if (core::sum_lanes(errors) >= least) continue;
      least = core::sum_lanes(errors);
      best = core::to_f16(scale);
    }
    return best;
  }

 private:
  static constexpr size_t kCells = 256;
  float deviation_;
  std::array<float, kCells> levels_{};
  std::array<uint8_t, kCells> codes_{};
};

using Codes = Eigen::Matrix<uint8_t, Eigen::Dynamic, Eigen::Dynamic>;

// Rounds the columns from the last to the first. Each is first moved to make up for the errors of
// those after it, as far as their inputs go together. `weights` is in units of each row's scale.
// Returns each row's loss, in the same unit.
Eigen::ArrayXf round_with_feedback(const MatrixXf& weights, const LevelFinder& levels,
                                   const Floats& feedback, const Floats& costs, Codes& codes) {
  constexpr Index kBlock = core::kStripSize;
  const Index size = weights.cols();
  const Eigen::Map<const MatrixXf> lower(feedback.data(), size, size);
  MatrixXf errors(weights.rows(), size);
  Eigen::ArrayXf losses = Eigen::ArrayXf::Zero(weights.rows());
  for (Index end = size; end > 0; end -= kBlock) {
    const Index first = end - kBlock;
    MatrixXf targets = weights.middleCols(first, kBlock);
    targets.noalias() += errors.rightCols(size - end) * lower.block(end, first, size - end, kBlock);
    for (Index column = end - 1; column >= first; --column) {
      const Index place = column - first;
      const float cost = costs[static_cast<size_t>(column)];
      for (Index row = 0; row < weights.rows(); ++row) {
        const size_t cell = LevelFinder::cell_of(targets(row, place));
        const float miss = targets(row, place) - levels.level(cell);
        codes(row, column) = levels.code(cell);
        errors(row, column) = weights(row, column) - levels.level(cell);
        losses[row] += cost * miss * miss;
      }
      for (Index earlier = 0; earlier < place; ++earlier) {
        targets.col(earlier) += errors.col(column) * lower(column, first + earlier);
      }
    }
  }
  return losses;
}

}  // namespace

Rounder::Rounder(const core::Machine& machine, const Covariance& inputs,
                 std::span<const Draft::PendingMatrix> matrices, uint64_t seed)
    : columns_(inputs.channels()), order_(columns_) {
  MatrixXf covariance = damped_covariance(inputs);
  if (columns_ % core::kRotatedChannels == 0) gains_ = choose_gains(covariance, matrices, seed);
  if (!gains_.empty()) covariance /= core::dot(gains_, gains_);  // it stays clear of kTiny too
  for (int side = 0; side < 2; ++side) {
    for (Index i = 0; i < covariance.cols(); ++i)
      machine.backend->rotate_input(gains_, column_of(covariance, i));
    covariance.transposeInPlace();
  }

  // The columns that matter most are rounded first, while others can still make up for them.
  std::iota(order_.begin(), order_.end(), 0U);
  std::ranges::stable_sort(order_, {}, [&](uint32_t i) { return covariance(i, i); });
  feedback_.resize(size_t{columns_} * columns_);
  Eigen::Map<MatrixXf> lower(feedback_.data(), columns_, columns_);
  lower = covariance(order_, order_);
  if (Eigen::LLT<Eigen::Ref<MatrixXf>>(lower).info() != Eigen::Success) {
    fail("the inputs of ", matrices[0].reader.name,
         " are too uneven to calibrate; pack with --weights quick");
  }
  for (Index i = 0; i < lower.cols(); ++i) {
    const float pivot = lower(i, i);
    costs_.push_back(pivot * pivot);
    lower.col(i).tail(columns_ - i) /= pivot;
  }
}

RoundedRows Rounder::round(const TensorReader& reader, core::Range rows,
                           core::WeightType type) const {
  const core::Matrix layout{nullptr, type, rows.size(), columns_};
  RoundedRows out{std::vector<std::byte>(layout.bytes())};
  const auto panel_of = [&](uint32_t row) {
    return &out.bytes[row / core::kPanelRows * layout.panel_bytes()];
  };
  Floats values(columns_);
  if (!core::has_row_scales(type)) {
    for (uint32_t row = 0; row < layout.rows; ++row) {
      reader.read_row(rows.begin + row, values);
      if (core::pack_row(type, values, row % core::kPanelRows, panel_of(row))) continue;
      fail(reader.name, " has a weight that is beyond 65,504 once it is rotated");
    }
    return out;
  }

  const LevelFinder levels(type);
  MatrixXf weights(layout.rows, columns_);
  Floats scales(layout.rows);
  for (uint32_t row = 0; row < layout.rows; ++row) {
    reader.read_row(rows.begin + row, values);
    const uint16_t scale = levels.scale_for(values);
    const size_t place = layout.row_scales_offset(0) + size_t{row} * sizeof scale;
    core::store(&out.bytes[place], scale);
    scales[row] = core::from_f16(scale);
    for (uint32_t i = 0; i < columns_; ++i) weights(row, i) = values[order_[i]] / scales[row];
  }
  Codes codes(layout.rows, columns_);
  const Eigen::ArrayXf losses = round_with_feedback(weights, levels, feedback_, costs_, codes);

  std::vector<core::WeightStrip> strips(layout.strips());
  for (uint32_t row = 0; row < layout.rows; ++row) {
    out.loss += static_cast<double>(losses[row] * scales[row] * scales[row]);
    for (uint32_t i = 0; i < columns_; ++i) {
      strips[order_[i] / core::kStripSize].codes[order_[i] % core::kStripSize] = codes(row, i);
    }
    for (size_t i = 0; i < strips.size(); ++i) {
      strips[i].write(type, row % core::kPanelRows,
                      panel_of(row) + i * core::weight_strip_bytes(type));
    }
  }
  return out;
}

}  // namespace thimble::tools
