// Tokenizing with no pool, in the caller's scratch memory.
#pragma once

#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

Status plan_tokenizing(const Vocabulary& vocabulary, size_t text_bytes, uint64_t& scratch_bytes);

Status tokenize_in(std::span<std::byte> scratch, const Vocabulary& vocabulary,
                   std::string_view text, bool control_tokens, TokenSink& sink);

}  // namespace thimble::core
