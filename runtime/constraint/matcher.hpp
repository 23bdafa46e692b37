// How far a reply has got in a grammar, and which tokens may come next.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "runtime/constraint/mask.hpp"
#include "runtime/constraint/table.hpp"
#include "runtime/model/vocabulary.hpp"

namespace thimble::core {

class Matcher {
 public:
  Matcher() = default;
  explicit Matcher(GrammarTable table) : table_(table) {}

  // False if the grammar does not allow them. The matcher is then at the first byte it refused.
  [[nodiscard]] bool advance(std::string_view bytes);

  // Advances over bytes for as long as only one can come next, and as `bytes` has room for them.
  // Returns how many there were.
  size_t take_forced(std::span<char> bytes);

  // Whether the reply may end here, and whether it has to.
  [[nodiscard]] bool is_complete() const { return depth_ == 0 && table_.may_end(state_); }
  [[nodiscard]] bool is_finished() const {
    return is_complete() && table_.first_edge(state_) == table_.first_edge(state_ + 1);
  }

  [[nodiscard]] uint32_t state() const { return state_; }
  [[nodiscard]] bool would_take(uint8_t byte) const;
  [[nodiscard]] Lookahead lookahead() const;

  // Lowers the logit of each token that cannot come next to minus infinity. False if none can.
  // Tokens before `first` are left out.
  [[nodiscard]] bool mask(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                          std::span<float> logits, Token first = 0) const;

 private:
  class Survey;

  // An edge that moves, and the marks that it sets.
  struct Move {
    Edge edge;
    uint32_t marks = 0;
  };

  // The move that a byte makes from a state, with the registers as they are. False if it has none.
  bool find(uint32_t state, uint8_t byte, Move& move) const;
  [[nodiscard]] bool holds(const Edge& condition) const;
  bool step(uint8_t byte);
  bool close(uint32_t label);

  GrammarTable table_;
  uint32_t state_ = 0;
  uint32_t depth_ = 0;
  uint32_t characters_ = 0;
  std::array<uint32_t, kGrammarDepth> openers_{};
  // By depth, which runs from 0 to kGrammarDepth.
  std::array<uint32_t, kGrammarDepth + 1> marks_{};
  std::array<uint16_t, kGrammarDepth + 1> commas_{};
};

}  // namespace thimble::core
