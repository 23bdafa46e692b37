#include "runtime/session/ballot.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"
#include "runtime/constraint/choices.hpp"
#include "runtime/session/logprobs.hpp"

namespace thimble::core {

Status Ballot::check(const Model& model, const thimble_request& request) {
  if (request.choices == nullptr) {
    return request.choice_count == 0 ? Status{} : invalid("the choices are null");
  }
  if (request.choice_probabilities == nullptr) return invalid("choice_probabilities is null");
  if (request.grammar != nullptr || request.tool_count > 0 || request.logit_bias_count > 0 ||
      request.ignore_end) {
    return invalid("choices cannot go with a grammar, tools, a bias or ignoring the end token");
  }
  if (!model.vocabulary.present()) {
    return {THIMBLE_UNSUPPORTED, "the model has no tokenizer, so it cannot score choices"};
  }
  return check_choices({request.choices, request.choice_count});
}

Ballot::Ballot(const thimble_request& request, bool after_space)
    : choices_(request.choices, request.choice_count),
      probabilities_(request.choice_probabilities),
      after_space_(after_space) {}

Status Ballot::tokenize(const Tokenizer& tokenizer, size_t index, TokenSink& sink) const {
  sink.continues_text = true;
  Passage passage(tokenizer);
  THIMBLE_TRY(passage.add_own(after_space_ ? " " : ""));
  THIMBLE_TRY(passage.add_input(choices_[index]));
  return passage.encode(sink);
}

Status Ballot::check_tokens(const Model& model, const Tokenizer& tokenizer, size_t prompt_tokens,
                            std::span<Token> room) const {
  for (size_t index = 0; index < choices_.size(); ++index) {
    TokenSink sink{room};
    THIMBLE_TRY(tokenize(tokenizer, index, sink));
    if (sink.count > room.size()) {
      return {THIMBLE_CONTEXT_FULL, "the prompt and a choice have more tokens than the context",
              prompt_tokens + sink.count, prompt_tokens + room.size()};
    }
    // The last token stands for all the text that the others leave.
    size_t spelt = 0;
    for (size_t i = 0; i + 1 < sink.count; ++i) spelt += model.vocabulary.spelling(room[i]).size();
    const size_t size = std::string_view(choices_[index]).size() + (after_space_ ? 1 : 0);
    if (sink.skipped_bytes > 0 || sink.count == 0 || size > spelt + kMaxTokenBytes) {
      return {THIMBLE_DEAD_END, "the model's vocabulary cannot spell one of the choices"};
    }
  }
  return {};
}

void Ballot::write_tokens(const Tokenizer& tokenizer, std::span<Token> room) {
  if (is_empty() || token_count_ > 0) return;
  TokenSink sink{room};
  // It has passed check_tokens.
  static_cast<void>(tokenize(tokenizer, is_scoring() ? scored_ : winner_, sink));
  token_count_ = static_cast<uint32_t>(sink.kept().size());
}

void Ballot::score(const Model& model, std::span<const Token> tokens, uint32_t offset,
                   std::span<const float> logits) {
  const LogSoftmax softmax(logits);
  const float logprob = offset < tokens.size() ? softmax.of(logits[tokens[offset]])
                                               : softmax.of_any(logits, model.end_tokens);
  score_ = (offset == 0 ? 0 : score_) + static_cast<double>(logprob);
}

void Ballot::next(float temperature, uint64_t seed) {
  probabilities_[scored_++] = static_cast<float>(score_);
  token_count_ = 0;
  if (is_scoring()) return;

  const std::span scores(probabilities_, choices_.size());
  auto drawn = static_cast<uint32_t>(std::ranges::max_element(scores) - scores.begin());
  const float top = scores[drawn];
  const auto weight = [&](float score, float at_temperature) {
    return static_cast<double>(exp2((score - top) * (kLog2E / at_temperature)));
  };
  const auto total_at = [&](float at_temperature) {
    double total = 0;
    for (const float score : scores) total += weight(score, at_temperature);
    return total;
  };
  if (temperature >= kTiny) {
    double target = Random(seed).uniform() * total_at(temperature);
    for (uint32_t index = 0; index < scores.size() && target >= 0; ++index) {
      target -= weight(scores[index], temperature);
      if (target < 0) drawn = index;
    }
  }
  if (winner_ == kUndecided) winner_ = drawn;
  const double total = total_at(1);
  for (float& score : scores) score = static_cast<float>(weight(score, 1) / total);
}

std::string_view Ballot::take_text(const Vocabulary& vocabulary, Token token, bool is_last) {
  const std::string_view text = choices_[winner_];
  const auto offset_in_text = [&] {
    return std::min<size_t>(spelt_ - (after_space_ && spelt_ > 0 ? 1 : 0), text.size());
  };
  const size_t begin = offset_in_text();
  spelt_ += static_cast<uint32_t>(vocabulary.spelling(token).size());
  return slice(text, begin, is_last ? text.size() : offset_in_text());
}

}  // namespace thimble::core
