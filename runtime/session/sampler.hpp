// Draws a token from logits. The filters apply in transformers' order: repetition penalty,
// temperature, top-k, top-p, min-p. Of equal logits the lower token ranks first.
#pragma once

#include <span>

#include "runtime/base/layout.hpp"
#include "runtime/base/pace.hpp"
#include "runtime/model/model.hpp"

namespace thimble::core {

// What is added to the logits before the filters.
struct Offsets {
  std::span<const thimble_bias> bias;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  // For a token that the reply has had so many times.
  [[nodiscard]] float penalty(size_t count) const {
    return count == 0 ? 0 : presence_penalty + frequency_penalty * static_cast<float>(count);
  }
};

// How far the drawing of one token has got. It is kept while its pace is paused.
struct Draw {
  bool is_any_allowed = false;  // by the grammar
  Token best = 0;
  uint32_t listed = 0;      // the tokens whose weight is not zero
  uint32_t candidates = 0;  // those still in the sampler's list
  uint32_t dropped = 0;     // by top-p, from the start of that list
  double wanted = 0;        // the weight that top-p has yet to take, and then all that it took
};

class Sampler {
 public:
  Sampler() = default;
  Sampler(uint32_t vocabulary, Layout& layout) : order_(layout.take<Token>(vocabulary)) {}

  static Status check(const Sampling& settings);

  // `reply` is what the penalties apply to.
  void add(const Offsets& offsets, std::span<float> logits, std::span<const Token> reply) const;

  // The logits are finite, but for masked ones at minus infinity, and are overwritten.
  // `history` is what the penalty applies to. The result counts only if the pace is not paused.
  Token sample(const Sampling& settings, std::span<float> logits, std::span<const Token> history,
               Random& random, Pace& pace, Draw& draw) const;

  // What a token's logit was before `add` and `sample` changed it to `logit`, but for rounding.
  static float original(const Sampling& settings, const Offsets& offsets, Token token, float logit,
                        std::span<const Token> history, std::span<const Token> reply);

 private:
  void penalise(float penalty, std::span<float> logits, std::span<const Token> history) const;

  std::span<Token> order_;
};

}  // namespace thimble::core
