// What the reader of each format makes of a document: a flat list of blocks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace thimble::tools::reading {

// A smaller level is further out. Levels 1 to 6 are those of HTML.
constexpr int kTitleLevel = 0;
constexpr int kImpliedHeadingLevel = 7;  // a line that only looks like a heading

struct Block {
  enum class Kind : uint8_t {
    kHeading,    // one line. Without text, it only ends the sections at its level and below
    kParagraph,  // lines of one or more sentences each
    kRow,        // one line, which is quoted whole
    kCode,       // lines that keep their spacing and are quoted whole
  };

  Kind kind = Kind::kParagraph;
  std::string text;         // clean (see characters.hpp), with "\n" between its lines
  int level = 0;            // of a heading
  size_t depth = 0;         // how many lists it lies in
  std::string marker;       // "- " or "1. ", if it starts an item
  bool is_lead_in = false;  // it introduces what follows, even if it does not end in a colon
  size_t key_bytes = 0;     // the start of a row that says what the row is about
};

using Blocks = std::vector<Block>;

}  // namespace thimble::tools::reading
