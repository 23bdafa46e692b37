// Guesses a reply's next tokens with no second model, so that one pass can check several.
//
// A guess is either what followed the longest earlier match of the text's end, or the start of text
// that a grammar or a call's syntax forces. A wrong guess costs a row of a pass and changes nothing
// else. The drafter scores its guess for every token of the reply, whether or not it was drafted,
// so it learns what guesses are worth without spending rows on them.
//
// Rejected: a draft model, which at these sizes costs more on a CPU than it saves.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "runtime/model/model.hpp"
#include "runtime/reply/reply_reader.hpp"
#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

inline constexpr uint32_t kMaxDraft = THIMBLE_MAX_DRAFT;

class Drafter {
 public:
  // `text` has `length` tokens, and then room for the longest draft that is wanted. This fills as
  // much of the room as is likely to pay, and returns how many tokens that is. It uses the
  // tokenizer's scratch memory.
  uint32_t draft(const Model& model, const Tokenizer& tokenizer, std::optional<ReplyReader> reader,
                 std::span<Token> text, uint32_t length) const;

  // `next` has been drawn after `text`.
  void learn(std::span<const Token> text, Token next);

 private:
  // The chance, in 256ths, that a guess from the context is right: after a match of 1, 2, 3, 4 or
  // 5, 6 to 9, and more tokens.
  std::array<uint8_t, 6> chances_ = {40, 70, 110, 150, 190, 220};
};

}  // namespace thimble::core
