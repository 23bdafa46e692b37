// The one grammar that the core builds by itself: exactly one of a list of texts, as a trie.
#pragma once

#include <span>

#include "runtime/base/status.hpp"

namespace thimble::core {

// That there are not too many, and that each is some text.
Status check_choices(std::span<const char* const> choices);

// Sets `count` even if `words` is too small.
Status build_choices(std::span<const char* const> choices, std::span<uint32_t> words,
                     size_t& count);

}  // namespace thimble::core
