// Runs a draft with other matrices than those of its file, and measures the KL that they cost.
#pragma once

#include "tools/weights/candidates.hpp"

namespace thimble::tools {

// The KL of any weights from a reference, on some texts, with an f16 cache.
class WeightsJudge {
 public:
  WeightsJudge(const Draft& draft, LayerRunner& runner, Texts texts, const MatrixSource& reference);

  [[nodiscard]] double kl_of(const MatrixSource& source) const;

  // Of making one and calling kl_of so many times, in Forecast's unit.
  static double cost(size_t tokens, size_t calls);

 private:
  // The output matrix's inputs, at the positions that are scored. `slowness` is for the progress
  // bar.
  [[nodiscard]] Floats outputs_of(const MatrixSource& source, double slowness) const;

  const Draft& draft_;
  LayerRunner& runner_;
  Texts texts_;
  LoadedMatrix reference_output_;
  Floats reference_;
};

// For each matrix, the KL that its narrowest candidate alone costs, while the rest have 8 bits.
std::vector<double> measure_sensitivities(const Draft& draft, LayerRunner& runner,
                                          const Candidates& candidates, const Texts& texts);

// What that takes, in Forecast's unit.
double cost_of_sensitivities(const Draft& draft, size_t tokens);

}  // namespace thimble::tools
