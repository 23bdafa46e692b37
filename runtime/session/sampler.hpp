// Draws a token from logits. The filters apply in transformers' order: repetition penalty,
// temperature, top-k, top-p, min-p. Of equal logits the lower token ranks first.
#pragma once

#include <span>

#include "runtime/base/layout.hpp"
#include "runtime/model/model.hpp"

namespace thimble::core {

class Sampler {
 public:
  Sampler() = default;
  Sampler(uint32_t vocabulary, Layout& layout) : order_(layout.take<Token>(vocabulary)) {}

  static Status check(const Sampling& settings);

  // The logits are finite, but for masked ones at minus infinity, and are overwritten.
  // `history` is what the penalty applies to.
  Token sample(const Sampling& settings, std::span<float> logits, std::span<const Token> history,
               Random& random) const;

 private:
  void penalise(float penalty, std::span<float> logits, std::span<const Token> history) const;

  std::span<Token> order_;
};

}  // namespace thimble::core
