// The second moments of a matrix's inputs, which say what an error in its weights will cost.
#pragma once

#include "tools/calibrate/layer_runner.hpp"

namespace thimble::tools {

class Covariance {
 public:
  explicit Covariance(uint32_t channels)
      : channels_(channels), sums_(size_t{channels} * channels) {}

  // Adds one text's inputs: [token][channel].
  void add(const core::Machine& machine, std::span<const float> inputs);

  [[nodiscard]] uint32_t channels() const { return channels_; }
  // [i][j], in no particular unit. Only the entries with j <= i are whole.
  [[nodiscard]] const Floats& sums() const { return sums_; }

 private:
  uint32_t channels_;
  Floats sums_;
};

}  // namespace thimble::tools
