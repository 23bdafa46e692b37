// A request's choices. Each is scored in turn, and then one of them wins and becomes the reply.
//
// A choice's score is the log-probability of its tokens, and then of the reply's ending. Until all
// are known, the scores lie in the request's `choice_probabilities`.
//
// Rejected: a grammar of the choices, which decides at the first token where they differ and says
// nothing of the losers. thimble_grammar_choices still builds one, for when there are very many.
#pragma once

#include <span>
#include <string_view>

#include "runtime/model/model.hpp"
#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

class Ballot {
 public:
  static constexpr uint32_t kUndecided = 0xFFFFFFFF;

  // All that can be checked without the prompt.
  static Status check(const Model& model, const thimble_request& request);

  // A request with no choices has an empty ballot.
  Ballot() = default;
  // With `after_space`, each choice is tokenized after a space, which the reply does not show.
  Ballot(const thimble_request& request, bool after_space);

  // Whether each choice can be tokenized, and fits in the context after the prompt.
  [[nodiscard]] Status check_tokens(const Model& model, const Tokenizer& tokenizer,
                                    size_t prompt_tokens, std::span<Token> room) const;

  [[nodiscard]] bool is_empty() const { return choices_.empty(); }
  [[nodiscard]] bool is_scoring() const { return scored_ < choices_.size(); }
  [[nodiscard]] uint32_t winner() const { return winner_; }
  // For a reply that is resumed: this choice wins again, whatever the scores.
  void set_winner(uint32_t winner) { winner_ = winner; }

  // Writes the tokens of the choice whose turn it is, or else of the winner, unless it has done so
  // already. It uses the tokenizer's scratch memory.
  void write_tokens(const Tokenizer& tokenizer, std::span<Token> room);
  [[nodiscard]] uint32_t token_count() const { return token_count_; }

  // Takes the logits that follow the first `offset` of that choice's `tokens`, from 0 to all of
  // them. An offset of 0 starts its score afresh.
  void score(const Model& model, std::span<const Token> tokens, uint32_t offset,
             std::span<const float> logits);
  // Goes on to the next choice. After the last, it works out the probabilities and the winner.
  void next(float temperature, uint64_t seed);

  // The part of the winner's text that its next token stands for. The text is the caller's own,
  // even where the tokenizer has normalised it.
  std::string_view take_text(const Vocabulary& vocabulary, Token token, bool is_last);

 private:
  Status tokenize(const Tokenizer& tokenizer, size_t index, TokenSink& sink) const;

  std::span<const char* const> choices_;
  float* probabilities_ = nullptr;
  double score_ = 0;
  uint32_t scored_ = 0;
  uint32_t winner_ = kUndecided;
  uint32_t token_count_ = 0;  // 0 until they are written
  uint32_t spelt_ = 0;        // bytes, by the winner's tokens so far
  bool after_space_ = false;
};

}  // namespace thimble::core
