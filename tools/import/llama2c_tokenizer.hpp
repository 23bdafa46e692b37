// Reads a SentencePiece vocabulary as llama2.c's tokenizer.py exports it.
#pragma once

#include <memory>

#include "runtime/model/schema.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

// The file does not mark them. Token 0 is <unk>.
inline constexpr uint32_t kLlama2cBos = 1;
inline constexpr uint32_t kLlama2cEos = 2;

// Throws unless it has exactly `vocabulary` tokens.
std::unique_ptr<schema::TokenizerT> import_llama2c_tokenizer(const Path& file, uint32_t vocabulary);

}  // namespace thimble::tools
