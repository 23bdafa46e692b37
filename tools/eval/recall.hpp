// Texts that can be predicted only by reading from far back. A recent window hides damage to the
// rest of the cache on ordinary text, and these show it.
#pragma once

#include <span>
#include <vector>

#include "runtime/model/model.hpp"

namespace thimble::tools {

// It takes a model a few tokens to see that a text has begun to repeat.
inline constexpr size_t kUnscoredRecallTokens = 8;

// From the part of a vocabulary that has neither its markers nor its rarest tokens.
inline void fill_with_random_tokens(const core::Model& model, core::Random& random,
                                    std::span<core::Token> tokens) {
  const uint32_t first = model.shape.vocabulary / 50;
  const uint32_t count = std::max(model.shape.vocabulary * 2 / 5 - first, 1U);
  for (core::Token& token : tokens) token = first + static_cast<core::Token>(random.next() % count);
}

// The first half of a chunk, in which every other passage of 64 tokens is made random, and then
// that half again.
inline std::vector<core::Token> recall_chunk(const core::Model& model,
                                             std::vector<core::Token> chunk, uint64_t seed) {
  constexpr size_t kPassageTokens = 64;
  const size_t half = chunk.size() / 2;
  core::Random random(seed);
  for (size_t at = kPassageTokens; at < half; at += 2 * kPassageTokens) {
    fill_with_random_tokens(model, random,
                            std::span(chunk).subspan(at, std::min(kPassageTokens, half - at)));
  }
  // The first token may be a BOS, and is not repeated.
  for (size_t i = half + 1; i < chunk.size(); ++i) chunk[i] = chunk[i - half];
  return chunk;
}

}  // namespace thimble::tools
