// The one pass of the calibration texts through the model, which serves the KV cache and the
// weights.
#pragma once

#include "tools/calibrate/conditioning.hpp"
#include "tools/pack/kv_settings.hpp"
#include "tools/weights/candidates.hpp"

namespace thimble::tools {

struct CalibrationTexts {
  Texts chunks;   // for the cache and the weights
  Texts written;  // for the weights alone
};

// Fits the conditioning of the draft's layers. Unless `candidates` is null, it makes those too.
void calibrate(LayerRunner& runner, const CalibrationTexts& texts, Remedies remedies,
               KvSearch search, Draft& draft, Candidates* candidates);

// In Forecast's unit.
double cost_of_calibration(size_t chunk_tokens, size_t written_tokens);

}  // namespace thimble::tools
