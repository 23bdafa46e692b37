// The pre-tokenizers: hand-written matchers for the patterns that cut text into words for BPE.
#pragma once

#include <string_view>

#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

// The size in bytes, at least 1, of the word that `text` starts with. `text` is not empty.
size_t word_size(const Vocabulary& vocabulary, std::string_view text);

}  // namespace thimble::core
