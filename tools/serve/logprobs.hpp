// The probabilities of an answer's tokens, and OpenAI's two shapes for them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/thimble.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

struct ScoredToken {
  std::string bytes;  // they need not be whole UTF-8
  float logprob = 0;
  std::vector<ScoredToken> likeliest;
};

// A step's text can come later than its token, or be no part of the answer. This holds each token
// until it is known where its text went.
class AnswerTokens {
 public:
  // Returns the tokens that the step's piece of the answer begins in or is made of.
  std::vector<ScoredToken> add(const Model& model, const Step& step);

 private:
  void drop_tokens_before(std::string_view answer);

  std::vector<ScoredToken> held_;
  bool is_in_answer_ = false;
};

// For chats and responses.
json::array logprob_list(std::span<const ScoredToken> tokens);

// For /v1/completions. `offset` counts the characters so far, from the prompt's start, and is moved
// past these tokens.
json::object logprob_columns(std::span<const ScoredToken> tokens, size_t& offset);

// Empty if the model has no such token, or no tokenizer.
std::string token_bytes(const Model& model, Token token);

}  // namespace thimble::tools
