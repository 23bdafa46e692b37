// Reads text, Markdown, HTML and CSV files into passages: short texts in the documents' own words,
// each of which can be searched for and shown alone.
//
//   sources.hpp   finds the documents that the paths name
//   formats.hpp   turns one document into blocks: headings, paragraphs, rows and code
//   sections.hpp  groups the blocks under their headings
//   cutting.hpp   joins and cuts a section's blocks into passages
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tools/util/files.hpp"

namespace thimble::tools {

constexpr size_t kPassageBytes = 600;
constexpr size_t kSmallestPassageBytes = 16;

// Between the headings of Passage::heading.
inline constexpr std::string_view kHeadingSeparator = " › ";

// What can be quoted as an answer: a sentence, a table's row or a line such as one of an address.
// These are bytes of Passage::text. A passage's sentences ascend, do not overlap, are not empty
// and lie on UTF-8 boundaries. Only white space is between them.
struct Sentence {
  uint32_t begin, end;
};

// Each string is valid UTF-8, with no control character other than the text's "\n".
struct Passage {
  std::string file;     // for visitors to see, so never an absolute path
  std::string heading;  // such as "Guide › Opening hours"; it may be empty
  std::string text;
  std::vector<Sentence> sentences;  // at least one
};

// `paths` are files or folders. The passages are in the documents' order, and none has more than
// `passage_bytes` of text. Throws if there would be none. Files that are passed over are reported
// on stderr.
std::vector<Passage> read_passages(std::span<const Path> paths,
                                   size_t passage_bytes = kPassageBytes);

}  // namespace thimble::tools
