#include "runtime/constraint/mask.hpp"

#include <algorithm>
#include <limits>

namespace thimble::core {

bool mask_tokens(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                 const Lookahead& lookahead, TokenTest test, std::span<float> logits) {
  bool any = false;
  for (Token token = 0; token < logits.size(); ++token) {
    const std::string_view bytes = vocabulary.printed(token);
    const bool may_pass = bytes.empty() || lookahead.may_start[static_cast<uint8_t>(bytes[0])] ||
                          std::ranges::count(end_tokens, token) > 0;
    if (may_pass && test.passes(test.user, token)) {
      any = true;
    } else {
      logits[token] = -std::numeric_limits<float>::infinity();
    }
  }
  return any;
}

}  // namespace thimble::core
