// Turns a draft into a finished model: weights, conditioning, widths and measured quality.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tools/calibrate/conditioning.hpp"
#include "tools/pack/fit.hpp"
#include "tools/pack/kv_settings.hpp"
#include "tools/pack/weight_setting.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

struct PackOptions {
  WeightSetting weights;
  std::optional<Fit> fit;
  uint32_t vocabulary = 0;  // 0 keeps it all
  std::string keep_text;    // whose tokens matter most then
  KvSearch kv_search = KvSearch::kThorough;
  std::optional<std::string> calibration_text;
  Remedies remedies = Remedies::kAll;
  uint32_t threads = 1;
  uint32_t batch = 0;
  std::string backend = "auto";
  // This callback may throw, to keep the file from being written.
  std::function<void()> before_commit;
  // Of calibration. The held-out text is twice as long, and a written text half.
  uint32_t chunk_tokens = 1024;
};

// The same draft and options give the same bytes, with any threads and on any CPU backend.
void pack(Draft& draft, const PackOptions& options, const Path& output);

}  // namespace thimble::tools
