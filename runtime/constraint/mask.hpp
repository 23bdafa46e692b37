// Takes the tokens that may not come next out of a row of logits.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

// A word is a token of an optional space, a letter, and then fewer than this many small letters.
// Nine tokens in ten of an English vocabulary are words.
inline constexpr uint32_t kWordTail = 16;

// What is known about the next token without trying it. It decides most tokens, and so only makes
// masking faster.
struct Lookahead {
  // No token passes that prints anything and starts with another byte than these.
  std::array<bool, 256> may_start{};
  // A token passes if all its characters are plain and there are at most `plain_room` of them.
  std::array<bool, 128> is_plain_ascii{};
  bool is_plain_beyond_ascii = false;
  uint32_t plain_room = 0;
  // Two words pass or fail together if they agree in their space, in the case of their first letter
  // and in their length. It is ignored if there is no `plain_room`.
  bool are_letters_alike = false;
};

// Decides the tokens that a Lookahead does not, which include all that print nothing, and the end
// tokens. A token that starts with a word which fails is taken to fail too.
struct TokenTest {
  bool (*passes)(const void* user, Token token);
  const void* user;
};

// Lowers the logit of each token that does not pass to minus infinity. False if none passes.
// Tokens before `first` are left out, so that a row can be masked a part at a time.
[[nodiscard]] bool mask_tokens(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                               const Lookahead& lookahead, TokenTest test, std::span<float> logits,
                               Token first = 0);

}  // namespace thimble::core
