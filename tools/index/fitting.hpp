// Chooses how finely an index with no reranker is stored, so that it fits a given size.
#pragma once

#include "index_generated.h"
#include "tools/encoder/narrowing.hpp"

namespace thimble::tools {

inline constexpr uint32_t kUsualTokensPerVector = 2;

struct IndexDetail {
  // Only questions go through the narrowed model. The passages are embedded by the whole one.
  EncoderWidths widths;
  uint32_t tokens_per_vector = kUsualTokensPerVector;

  // How much less evidence a passage gives than with the usual number of vectors.
  [[nodiscard]] float lost_evidence() const;
};

// The finest that fits; any does if `most_bytes` is 0. `index` has its text, passages, quotes and
// terms. Throws if none fits.
IndexDetail fit_index(const schema::IndexT& index, const core::Encoder& embedder,
                      std::span<const uint32_t> token_counts, uint64_t most_bytes);

}  // namespace thimble::tools
