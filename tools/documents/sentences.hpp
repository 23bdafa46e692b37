// Finds where sentences end.
//
// The rules are Unicode's (UAX 29) with exceptions for abbreviations, initials and ordinals. ICU
// has such exceptions too, but for one language at a time, which would have to be known first.
// Where the rules are unsure they do not split: half a sentence may mislead, and two do not.
#pragma once

#include <string_view>
#include <vector>

namespace thimble::tools::reading {

// Views of `line`, which is clean. Only spaces lie outside them.
std::vector<std::string_view> sentences_of(std::string_view line);

}  // namespace thimble::tools::reading
