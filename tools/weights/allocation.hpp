// Spends a number of bytes on the widths of a draft's matrices, where they prevent the most KL.
#pragma once

#include "tools/weights/candidates.hpp"

namespace thimble::tools {

// The mean bits of a weight, scales included, when all matrices are the narrowest or the widest.
inline constexpr double kLeastWeightBits = 3;
inline constexpr double kMostWeightBits = 8.5;

// What the matrices take in a file.
uint64_t bytes_of(const Draft& draft, const WidthChoice& choice);
WidthChoice narrowest_choice(const Draft& draft);

class Allocation {
 public:
  // `sensitivities` are those of measure_sensitivities.
  Allocation(const Draft& draft, const Candidates& candidates,
             const std::vector<double>& sensitivities);

  // The narrowest choice, if even that is larger.
  [[nodiscard]] WidthChoice for_bytes(uint64_t bytes) const;
  [[nodiscard]] WidthChoice for_bits(double mean_bits) const;
  // The KL that the sensitivities predict.
  [[nodiscard]] double harm(const WidthChoice& choice) const;

 private:
  [[nodiscard]] WidthChoice widened(WidthChoice choice, uint64_t bytes) const;

  const Draft& draft_;
  std::vector<std::array<double, kRotatedTypes.size()>> harms_;  // [matrix][width]
};

}  // namespace thimble::tools
