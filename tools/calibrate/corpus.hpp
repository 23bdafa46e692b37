#pragma once

#include <string_view>

namespace thimble::tools {

// corpus.txt: prose, code, chat and ten other languages, written for this purpose and never used
// for a published figure.
std::string_view built_in_corpus();

// openings.txt: a line for each text that the model goes on from, in written_text.hpp.
std::string_view built_in_openings();

// held_out.txt: about 2,000 tokens of ordinary English prose, on which `pack` measures its result.
std::string_view held_out_text();

}  // namespace thimble::tools
