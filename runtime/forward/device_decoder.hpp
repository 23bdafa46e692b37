// Hands all the layers of a plain decoder to an accelerator in one call.
#pragma once

#include "runtime/forward/residual.hpp"

namespace thimble::core {

// Whether the layers are all of one size, and as backends/decoder.hpp has them.
// Those of Llama, Qwen2 and Qwen3 are.
bool is_plain_decoder(const Model& model);

// `device` may be null.
bool evaluates_whole(const Accelerator* device, const Model& model);

// The run's tokens have been embedded in `residual`.
Status evaluate_on_device(const Machine& machine, const Run& run, const Residual& residual);

}  // namespace thimble::core
