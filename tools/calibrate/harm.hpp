// Estimates, from a forward pass alone, how much an error in each channel of the keys and values
// matters: the squared error that it adds to the residual stream, relative to that stream.
//
// For query t of head h, position s and channel c:
//
//   u        = share[t,s]^2 * energy[s] / |stream[t]|^2
//   value[c] = mean over t of the sum over h and s of  u * |W[:,c]|^2
//   key[c]   = the same of  u * |W (value[s] - output[t])|^2 * query[t,c]^2 / head size
//
// W is the head's columns of the output matrix. A codec's noise grows with a centred vector's
// squared length, and `energy` is that over its mean.
#pragma once

#include <array>
#include <vector>

#include "tools/calibrate/layer_runner.hpp"

namespace thimble::tools {

// Each is indexed by Side, and then [KV head][channel].
struct LayerHarm {
  explicit LayerHarm(size_t channels);
  // To the channels from `at` on.
  void add(const LayerHarm& other, double far_weight, double all_weight, size_t at = 0);

  std::array<std::vector<double>, 2> far;  // through reads from outside the recent window
  std::array<std::vector<double>, 2> all;
};

// Over every `query_step`th query from `first_query` on.
LayerHarm estimate_harm(const core::Machine& machine, const LayerView& view, uint32_t first_query,
                        uint32_t query_step);

}  // namespace thimble::tools
