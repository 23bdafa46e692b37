// What has to be shown with each sentence of a passage, so that it does not mislead when quoted.
#pragma once

#include <optional>

#include "tools/documents/passages.hpp"

namespace thimble::tools {

// In bytes of the passage's text.
struct Quotable {
  Sentence text;
  // A sentence in a list is shown from the start of its item, one that ends with a colon with what
  // it introduces, and a question with its answer.
  Sentence quote;
  bool is_listed = false;
  std::optional<Sentence> lead_in;  // a list with none is introduced by its heading
};

// At most core::kMostSentences: where there are more, neighbours are taken together.
std::vector<Quotable> quotables_of(const Passage& passage);

}  // namespace thimble::tools
