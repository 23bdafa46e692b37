// The parts of a passage that can be quoted as an answer. A search chooses among them.
#pragma once

#include <optional>

#include "tools/documents/passages.hpp"

namespace thimble::tools {

// Two neighbouring sentences of prose, or one line of a list or a table. So as not to mislead, one
// within a list item starts with the item, a question and its answer go together, and a quote goes
// on to what its colon introduces, to an exception that follows it, and to its footnote.
struct Quotable {
  Sentence text;  // in bytes of the passage's text
  bool is_listed = false;
  std::optional<Sentence> lead_in;  // of its list. A list with none is introduced by its headings
};

// Together they have every sentence. Where there would be more than core::kMostQuotes, neighbours
// are taken together.
std::vector<Quotable> quotables_of(const Passage& passage);

}  // namespace thimble::tools
