#pragma once

#include <string_view>

namespace thimble::tools {

// corpus.txt: prose, code, chat and ten other languages, written for this purpose and never used
// for a published figure.
std::string_view built_in_corpus();

// held_out.txt: about 2,000 tokens of ordinary English prose, on which `pack` measures its result.
std::string_view held_out_text();

}  // namespace thimble::tools
