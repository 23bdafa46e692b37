// Makes a draft's vocabulary smaller, and with it the embedding, the output matrix and the logits.
#pragma once

#include <vector>

#include "tools/draft/draft.hpp"

namespace thimble::tools {

// Keeps `size` tokens, in their order but with new numbers:
//
//   1. single bytes and special tokens, so that any text and any chat can still be tokenized;
//   2. the tokens of each of `texts` in turn, from the commonest;
//   3. the rest in the order of their merges, which is that of their frequency in training.
//
// A token is kept together with those that it is merged from. So a text whose tokens are all kept
// is cut as it was before.
void prune_vocabulary(Draft& draft, uint32_t size,
                      const std::vector<std::vector<core::Token>>& texts);

}  // namespace thimble::tools
