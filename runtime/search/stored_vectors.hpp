// What stands in for a reranker: the vectors that an index holds for its passages' tokens and for
// their quotes. They were computed when it was made, so only the question goes through a model.
#pragma once

#include "backends/vector_ops.hpp"
#include "runtime/base/layout.hpp"
#include "runtime/encoder/heartbeat.hpp"
#include "runtime/search/index.hpp"

namespace thimble::core {

// For an index that has no reranker.
class StoredVectors {
 public:
  StoredVectors(const Index& index, const Backend* backend, Layout& layout);

  // The mean cosine of the question's tokens, each with the passage's token vector that is nearest
  // to it. A token counts by its squared length, since the models give long rows to the words that
  // matter. This is the late interaction of ColBERT (Khattab and Zaharia, 2020).
  [[nodiscard]] float match_tokens(uint32_t passage, Rows question, Heartbeat heartbeat) const;

  // `quote` counts within the passage.
  [[nodiscard]] float quote_cosine(uint32_t passage, uint32_t quote,
                                   std::span<const float> embedding) const;

 private:
  const Index& index_;
  const Backend* backend_;
  std::span<ActivationStrip> strips_;  // of one of the question's tokens
  std::span<float> products_;          // of that with the panels that a passage's vectors lie in
  std::span<float> quote_;
};

}  // namespace thimble::core
