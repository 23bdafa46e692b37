// The model's own probabilities, as natural logarithms, from a row of logits.
#pragma once

#include <span>

#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

// The logarithm of a softmax. It keeps nothing of the row but its sum.
class LogSoftmax {
 public:
  LogSoftmax() = default;
  // The logits are finite, and there is at least one.
  explicit LogSoftmax(std::span<const float> logits);

  // Of the token that had this logit.
  [[nodiscard]] float of(float logit) const;
  // That the token is any of these. If there are none, it is 0.
  [[nodiscard]] float of_any(std::span<const float> logits, std::span<const Token> tokens) const;
  // Fills `likeliest`, which is no longer than the row. Of equals the lower token comes first.
  void rank(std::span<const float> logits, std::span<thimble_logprob> likeliest) const;

 private:
  float top_ = 0;
  float log_total_ = 0;  // of e^(logit - top_)
};

}  // namespace thimble::core
