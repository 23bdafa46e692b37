// Where a tokenizer puts its tokens.
#pragma once

#include <algorithm>
#include <span>

#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

// Counts every token, and stores those that fit.
struct TokenSink {
  std::span<Token> tokens;
  size_t count = 0;
  uint32_t skipped_bytes = 0;

  void add(Token token) {
    if (count < tokens.size()) tokens[count] = token;
    ++count;
  }
  [[nodiscard]] std::span<Token> kept() const {
    return tokens.first(std::min(count, tokens.size()));
  }
};

}  // namespace thimble::core
