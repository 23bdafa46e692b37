// The texts that `pack` fits a model on, and the others that it measures the result on.
#pragma once

#include "tools/calibrate/layer_runner.hpp"
#include "tools/pack/pack.hpp"

namespace thimble::tools {

struct PackTexts {
  PackTexts() = default;
  // Chooses all but `written`, which the model has to write.
  PackTexts(const HostedModel& model, const PackOptions& options);

  [[nodiscard]] size_t longest_fitted() const {
    return std::max<size_t>(chunks[0].size(), written_tokens);
  }

  Texts chunks;                 // fit the cache and the weights
  Texts written;                // fit the weights alone
  Texts held_out;               // measure the cache
  Texts judged;                 // pieces of those, which measure the weights
  uint32_t written_tokens = 0;  // of each written text, and at most of each judged one
};

}  // namespace thimble::tools
