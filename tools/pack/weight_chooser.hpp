// Chooses the widths of a draft's rotated matrices, and measures what they cost.
#pragma once

#include <map>

#include "tools/pack/calibration_pass.hpp"
#include "tools/weights/allocation.hpp"
#include "tools/weights/trials.hpp"

namespace thimble::tools {

class WeightChooser {
 public:
  // `candidates` are all made. Without `compares_matrices` it can give only the widest or the
  // narrowest choice, and saves the time to measure each matrix.
  WeightChooser(const Draft& draft, LayerRunner& runner, const Candidates& candidates,
                const PackTexts& texts, const WeightsJudge& judge, bool compares_matrices);

  [[nodiscard]] const Allocation& allocation() const { return allocation_; }

  // On the judge's texts. It remembers what it has measured.
  double measure(const WidthChoice& choice);
  // From the latest measurement, of which there has to be one.
  [[nodiscard]] double estimate(const WidthChoice& choice) const;

  // The fewest bits, in tenths, that measure safe. The widest choice if none do.
  WidthChoice smallest_safe();

  // In Forecast's unit, if each written text has this many tokens.
  static double cost_of_comparing(const Draft& draft, size_t text_tokens);

 private:
  const Candidates& candidates_;
  const WeightsJudge& judge_;
  Allocation allocation_;
  std::map<WidthChoice, double> measured_;
  double kl_per_harm_ = 1;
};

}  // namespace thimble::tools
