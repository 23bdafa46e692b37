// Checks at run time that this build, on this thread, computes the defined bits. Some compiler
// options that change them leave no trace for codecs/exact_floats.hpp to see.
#pragma once

#include "backends/backend.hpp"

namespace thimble::core {

// Runs a few hundred float operations, in the backend's kernels and outside them, whose result
// changes if they are fused, reordered, approximated or rounded otherwise.
bool gives_known_answer(const Backend& backend);

// A program can change this at any time, and it is cheap enough to ask at every step.
bool rounds_to_nearest();

}  // namespace thimble::core
