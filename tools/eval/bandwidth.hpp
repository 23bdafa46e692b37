// Generating a token is bound by memory: these give the bytes that it reads, and the limit.
#pragma once

#include "tools/util/hosted.hpp"

namespace thimble::tools {

// Weights, keys and values, and recurrent state, with `depth` tokens in each session's context.
double bytes_per_pass(const HostedModel& model, const Options& options, double depth);

// Bytes a second at which the options' threads can merely read the model's file, with the fastest
// of a few patterns of access. Like a token, that is helped by as much of it as stays in a cache.
double measure_bandwidth(const HostedModel& model, const Options& options);

}  // namespace thimble::tools
