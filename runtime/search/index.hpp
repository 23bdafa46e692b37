// An index, checked once when it is opened and then read in place with no further checks.
#pragma once

#include "index_generated.h"
#include "runtime/encoder/encoder.hpp"

namespace thimble::core {

inline constexpr uint32_t kMostPassages = 1U << 20U;
// Each quote of the best passages goes through both encoders, so this bounds a search's time.
inline constexpr uint32_t kMostQuotes = 16;
inline constexpr uint32_t kMostTokenVectors = 64;  // of one passage
inline constexpr uint32_t kPostingWeightBits = 8;
inline constexpr uint32_t kFullPostingWeight = (1U << kPostingWeightBits) - 1;

struct Index {
  Status open(std::span<const std::byte> bytes);

  [[nodiscard]] std::string_view text_of(const schema::Span& span) const {
    return {text.data() + span.begin(), span.end() - span.begin()};
  }
  [[nodiscard]] std::span<const schema::Quote> quotes_of(uint32_t passage) const {
    return quotes.subspan(passages[passage].first_quote(), passages[passage].quote_count());
  }
  [[nodiscard]] bool has_reranker() const { return reranker.stored != nullptr; }
  [[nodiscard]] Range token_vectors_of(uint32_t passage) const {
    return {first_token_vectors[passage], first_token_vectors[passage + 1]};
  }

  CheckedFile file;
  const schema::Index* stored = nullptr;
  Encoder embedder, reranker;
  Matrix embeddings;
  std::string_view text;
  std::span<const schema::Passage> passages;
  std::span<const schema::Quote> quotes;
  std::span<const schema::Term> terms;
  std::span<const uint32_t> postings;

  // Only if it has no reranker.
  Matrix quote_embeddings, token_vectors;
  std::span<const uint32_t> first_token_vectors;
};

}  // namespace thimble::core
