// Breaks blocks into the pieces that a passage never cuts, and finds what must be repeated when a
// passage starts at one of them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/documents/blocks.hpp"

namespace thimble::tools::reading {

// What lies before a piece.
enum class Seam : uint8_t {
  kParagraph,
  kItem,  // or a row
  kLine,  // or a nested item
  kSentence,
  kLeadIn,  // the line that introduces it
  kWithinSentence,
};

// A sentence, a row or a line of code, or a part of one that is too long for a passage.
struct Piece {
  std::string_view text;    // of a block
  std::string_view marker;  // of a block, if this piece starts an item
  // Lines that each end in "\n", such as "You may not:\n". It may be null.
  std::shared_ptr<const std::string> lead_in;
  uint16_t indent = 0;  // where it starts a line
  char gap = '\n';      // between it and the piece before: '\n', ' ' or none
  Seam seam = Seam::kParagraph;

  size_t lead_in_bytes() const { return lead_in ? lead_in->size() : 0; }
  size_t bytes_when_first() const { return lead_in_bytes() + indent + marker.size() + text.size(); }
  size_t bytes_when_later() const {
    return (gap == '\0' ? 0 : 1) + (gap == '\n' ? indent : 0U) + marker.size() + text.size();
  }
};

// No piece has more than `passage_bytes` when it is first. The pieces view the blocks.
std::vector<Piece> pieces_of(std::span<const Block> blocks, size_t passage_bytes);

}  // namespace thimble::tools::reading
