// Every matrix of a draft, rotated and rounded to each of kRotatedTypes. They wait in a scratch
// file, so that any mix of widths can be tried, or written, without rounding anything again.
#pragma once

#include "tools/draft/matrices.hpp"
#include "tools/util/scratch_file.hpp"
#include "tools/weights/rounding.hpp"

namespace thimble::tools {

// For each matrix of a draft, an index into kRotatedTypes.
using WidthChoice = std::vector<size_t>;

class Candidates {
 public:
  // The scratch file takes 3.3 bytes for each weight, in the folder of `beside`.
  Candidates(const Draft& draft, const Path& beside);

  // Shows it one text's inputs of the layer that is being calibrated.
  void observe(const core::Machine& machine, core::LayerInput which,
               const core::Activations& input);
  // Rounds that layer's matrices, and forgets its inputs.
  void round_layer(const core::Machine& machine, uint32_t layer);
  void round_embedding_and_output(const core::Machine& machine, const Covariance& output_inputs);

  [[nodiscard]] LoadedMatrix load(size_t matrix, size_t width) const;
  [[nodiscard]] MatrixSource source(WidthChoice choice) const;
  // As RoundedRows::loss.
  [[nodiscard]] double loss(size_t matrix, size_t width) const {
    return entries_[matrix].losses[width];
  }

 private:
  struct Entry {
    Floats gains;
    std::array<uint64_t, kRotatedTypes.size()> offsets{};
    std::array<double, kRotatedTypes.size()> losses{};
  };

  void round_together(const core::Machine& machine, const Covariance& inputs,
                      const std::vector<size_t>& matrices);
  void round_matrix(const core::Tasks& tasks, const Rounder& rounder, size_t matrix);

  const Draft& draft_;
  ScratchFile file_;
  std::vector<Entry> entries_;
  std::vector<Covariance> inputs_;  // by LayerInput
};

}  // namespace thimble::tools
