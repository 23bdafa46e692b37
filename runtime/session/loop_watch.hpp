// Tells when a reply is stuck in a loop. docs/probabilities.md has the rule, and what was measured.
//
// A phrase is a token and the few before it. It is worn out once the reply has had it more often
// than the prompt gives a reason for. A reply is stuck when it has long had nothing but worn-out
// phrases. The verdict depends only on the tokens, and on the grammar if there is one.
//
// Rejected: looking for an exact period, which misses a list whose numbers go up, and a sampled
// reply that goes round the same few lines in any order.
#pragma once

#include <span>

#include "runtime/constraint/matcher.hpp"
#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

class LoopWatch {
 public:
  LoopWatch() = default;
  LoopWatch(const Vocabulary& vocabulary, std::span<const Token> prompt);

  // Call it once for each token of the reply. `text` is the prompt and the reply, up to and with
  // that token, and `grammar`, which may be null, is as it was before the token.
  bool is_stuck(const Vocabulary& vocabulary, std::span<const Token> text, const Matcher* grammar);

 private:
  [[nodiscard]] bool is_worn_out(const Vocabulary& vocabulary, std::span<const Token> text,
                                 bool skips_numbers) const;

  uint32_t prompt_tokens_ = 0;
  uint32_t allowed_repeats_ = 0;  // of a phrase that the prompt does not have
  uint32_t stale_tokens_ = 0;
  uint32_t needless_tokens_ = 0;  // of those, the ones where the grammar would have let it end
  uint8_t unjudged_tokens_ = 0;   // they are stale if the next that can be judged is
  uint8_t line_numbers_ = 0;      // how many numbers the line has begun, up to 2
};

}  // namespace thimble::core
