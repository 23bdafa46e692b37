// Joins and cuts the blocks under one heading into passages.
//
// The blocks become a row of pieces, most of them sentences. Each place between two pieces has a
// cost for cutting there, and each passage a cost for the room that it leaves unused. The cuts
// with the least total are chosen, which favours the ends of paragraphs and parts of even size.
#pragma once

#include <span>
#include <vector>

#include "tools/documents/blocks.hpp"
#include "tools/documents/passages.hpp"

namespace thimble::tools::reading {

// None of `blocks` is a heading. The passages have only their text and sentences.
std::vector<Passage> cut_into_passages(std::span<const Block> blocks, size_t passage_bytes);

}  // namespace thimble::tools::reading
