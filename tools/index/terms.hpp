// The tables for searching by words: BM25 over the embedding model's tokens.
#pragma once

#include "runtime/search/index.hpp"
#include "tools/documents/passages.hpp"

namespace thimble::tools {

// Fills in the terms, the postings and the word keys. Returns the share of the passages' tokens
// that are the unknown one.
double add_terms(std::span<const Passage> passages, const core::Encoder& embedder,
                 schema::IndexT& index);

}  // namespace thimble::tools
