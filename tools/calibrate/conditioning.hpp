// Works out the centres, gains and sensitivities of keys and values, and the bands of the sides
// that have room for them. docs/kv-format.md applies them.
#pragma once

#include <span>
#include <vector>

#include "runtime/model/schema.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

// Each step includes those before it. All but the last exist to measure what a step is worth.
enum class Remedies : uint8_t { kNone, kCentre, kFirstToken, kAll };

void fit_conditioning(const HostedModel& model, const Options& options,
                      std::span<const std::vector<Token>> chunks, Remedies remedies,
                      schema::ModelT& out);

}  // namespace thimble::tools
