// The gated feed-forward sublayer, up to its last matrix.
#pragma once

#include "runtime/forward/products.hpp"

namespace thimble::core {

class FeedForward {
 public:
  FeedForward() = default;
  FeedForward(const Machine& machine, uint32_t most_rows, Layout& layout);

  // Returns activation(gate * input) * (up * input).
  [[nodiscard]] Activations expand(const Layer& layer, const Activations& input) const;

 private:
  const Machine* machine_ = nullptr;
  std::span<float> gate_, up_;
  std::span<ActivationStrip> strips_;
};

}  // namespace thimble::core
