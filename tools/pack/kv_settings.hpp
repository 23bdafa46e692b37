// Measures the usual KV settings of a calibrated model, and chooses what "auto" stands for.
#pragma once

#include <span>
#include <vector>

#include "tools/pack/model_writer.hpp"

namespace thimble::tools {

// Adds band tables to the kinds of layer that hold enough positions for a recent window to pay.
// It has to come before the writer, which sets aside the room for the metadata.
void make_room_for_bands(Draft& draft);

// Each figure that it stores is that of the held-out chunk which the setting harms most.
void choose_kv_settings(ModelWriter& writer, Draft& draft, const Options& options,
                        std::span<const std::vector<Token>> held_out);

}  // namespace thimble::tools
