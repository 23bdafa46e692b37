// A passage's token vectors: what the embedding model made of its tokens, with like ones merged.
#pragma once

#include <span>
#include <vector>

#include "backends/vector_ops.hpp"

namespace thimble::tools {

// Where each passage's vectors start, and then where the last one's end.
std::vector<uint32_t> place_token_vectors(std::span<const uint32_t> token_counts,
                                          uint32_t tokens_per_vector);

// Fills `vectors`, of which there are no more than `tokens`, with rows of unit length. Each is the
// direction of a group of tokens. A group forms around the token that is least like all the groups
// before it, so a word that stands out keeps a vector of its own.
void merge_tokens(core::Rows tokens, core::Rows vectors);

}  // namespace thimble::tools
