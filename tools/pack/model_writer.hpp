// Writes a .thimble file. The weights go first, one panel at a time; the metadata can then be
// rewritten as calibration fills it in.
#pragma once

#include "tools/pack/draft.hpp"
#include "tools/util/hosted.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {

inline constexpr core::WeightType kDefaultWeights = core::WeightType::kQ8;

class ModelWriter {
 public:
  // With no type, a GGUF file's matrices keep theirs and others get kDefaultWeights.
  ModelWriter(Draft& draft, std::optional<core::WeightType> weights, const Path& path);

  // The model as the draft now describes it. It must be gone before the next call.
  [[nodiscard]] std::unique_ptr<HostedModel> open();
  void commit();

 private:
  void place_matrices(std::optional<core::WeightType> weights);
  void write_weights();
  void write_metadata();

  Draft& draft_;
  OutputFile file_;
  uint64_t data_bytes_ = 0;
  size_t metadata_bytes_ = 0;
};

}  // namespace thimble::tools
