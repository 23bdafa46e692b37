// Rounds the matrices that read one input: rotates them, and passes each weight's error on to the
// weights that are still to be rounded, so that the products change as little as they can.
#pragma once

#include "tools/draft/draft.hpp"
#include "tools/weights/covariance.hpp"

namespace thimble::tools {

// What a rotated matrix can be, from the smallest.
inline constexpr std::array kRotatedTypes = {core::WeightType::kRow3, core::WeightType::kRow4,
                                             core::WeightType::kRow5, core::WeightType::kRow6,
                                             core::WeightType::kQ8};

// Some rows of a matrix, laid out as a matrix of their own.
struct RoundedRows {
  std::vector<std::byte> bytes;
  // The squared error that they leave in their products, in the covariance's unit. That of 8 bits
  // is too small to count.
  double loss = 0;
};

class Rounder {
 public:
  // `seed` gives the signs of the gains.
  Rounder(const core::Machine& machine, const Covariance& inputs,
          std::span<const Draft::PendingMatrix> matrices, uint64_t seed);

  // Empty if the input's width cannot be rotated.
  [[nodiscard]] const Floats& gains() const { return gains_; }

  // `reader` gives rows that are rotated with those gains. Several threads may call it at once.
  [[nodiscard]] RoundedRows round(const TensorReader& reader, core::Range rows,
                                  core::WeightType type) const;

 private:
  uint32_t columns_;
  Floats gains_;

  // With the columns in this order, the rotated covariance is L D L', and L has ones on its
  // diagonal.
  std::vector<uint32_t> order_;
  Floats feedback_;  // L, column by column
  Floats costs_;     // D
};

}  // namespace thimble::tools
