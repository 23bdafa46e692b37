// The one pass of the calibration texts through the model, which serves the KV cache and the
// weights.
#pragma once

#include "tools/pack/texts.hpp"
#include "tools/weights/candidates.hpp"

namespace thimble::tools {

// Fits the conditioning of the draft's layers. Unless `candidates` is null, it makes those too.
void calibrate(LayerRunner& runner, const PackTexts& texts, const PackOptions& options,
               Draft& draft, Candidates* candidates);

// In Forecast's unit.
double cost_of_calibration(size_t chunk_tokens, size_t written_tokens);

}  // namespace thimble::tools
