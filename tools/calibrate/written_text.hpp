// Text that the model writes for its own calibration. A covariance of a few thousand channels
// needs more tokens than the built-in corpus has, and these are of the kind that the model expects.
#pragma once

#include "tools/calibrate/layer_runner.hpp"

namespace thimble::tools {

inline constexpr uint32_t kWrittenTexts = 32;

// kWrittenTexts of this many tokens, from the lines of openings.txt. They are the same with
// any threads and backend.
Texts write_texts(const HostedModel& model, Options options, uint32_t tokens);

// Of this many tokens in all, in Forecast's unit.
inline double cost_of_writing(size_t tokens) { return 1.5 * static_cast<double>(tokens); }

}  // namespace thimble::tools
