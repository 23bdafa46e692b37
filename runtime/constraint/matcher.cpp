#include "runtime/constraint/matcher.hpp"

#include <algorithm>
#include <optional>

namespace thimble::core {

bool Matcher::holds(const Edge& condition) const {
  const uint32_t operand = condition.target;
  const uint32_t marked = marks_[depth_] & operand;
  switch (condition.action) {
    case Edge::Action::kIfCharactersAtLeast: return characters_ >= operand;
    case Edge::Action::kIfCharactersAtMost: return characters_ <= operand;
    case Edge::Action::kIfCommasAtLeast: return commas_[depth_] >= operand;
    case Edge::Action::kIfCommasAtMost: return commas_[depth_] <= operand;
    case Edge::Action::kIfAllMarked: return marked == operand;
    case Edge::Action::kIfNotAllMarked: return marked != operand;
    default: return marked == 0;
  }
}

bool Matcher::find(uint32_t state, uint8_t byte, Move& move) const {
  bool is_allowed = true;
  uint32_t marks = 0;
  const uint32_t end = table_.first_edge(state + 1);
  for (uint32_t i = table_.first_edge(state); i < end; ++i) {
    const Edge edge = table_.edge(i);
    if (!edge.takes(byte)) continue;
    if (edge.action == Edge::Action::kMark) {
      marks = edge.target;
    } else if (edge.action > Edge::Action::kResume) {
      is_allowed &= holds(edge);
    } else if (is_allowed && edge.levels <= kGrammarDepth - depth_) {
      move = {edge, marks};
      return true;
    } else {
      is_allowed = true;
      marks = 0;
    }
  }
  return false;
}

bool Matcher::close(uint32_t label) {
  if (depth_ == 0) return false;
  const uint32_t opener = openers_[depth_ - 1];
  for (uint32_t i = table_.first_edge(opener); i < table_.first_edge(opener + 1); ++i) {
    const Edge edge = table_.edge(i);
    if (edge.action != Edge::Action::kResume || edge.key != label) continue;
    --depth_;
    state_ = edge.target;
    return true;
  }
  return false;
}

bool Matcher::step(uint8_t byte) {
  Move move;
  if (!find(state_, byte, move)) return false;
  const Edge& edge = move.edge;
  if (edge.action == Edge::Action::kClose) return close(edge.target);
  if (edge.action == Edge::Action::kOpen) {
    if (depth_ == kGrammarDepth) return false;
    openers_[depth_++] = state_;
    marks_[depth_] = 0;
    commas_[depth_] = 0;
  }
  marks_[depth_] |= move.marks;
  if (edge.counting == Edge::Counting::kRestartCharacters) characters_ = 0;
  if (edge.counting == Edge::Counting::kCharacter) ++characters_;
  if (edge.counting == Edge::Counting::kComma && commas_[depth_] < kMostCommas) ++commas_[depth_];
  state_ = edge.target;
  return true;
}

bool Matcher::advance(std::string_view bytes) {
  size_t taken = 0;
  while (taken < bytes.size() && step(static_cast<uint8_t>(bytes[taken]))) ++taken;
  return taken == bytes.size();
}

bool Matcher::would_take(uint8_t byte) const {
  // Most bytes have no move, and need no copy.
  Move move;
  return find(state_, byte, move) && Matcher(*this).step(byte);
}

size_t Matcher::take_forced(std::span<char> bytes) {
  size_t count = 0;
  for (; count < bytes.size() && !is_complete(); ++count) {
    std::optional<uint8_t> only;
    for (uint32_t i = table_.first_edge(state_); i < table_.first_edge(state_ + 1); ++i) {
      const Edge edge = table_.edge(i);
      if (edge.action >= Edge::Action::kResume || !would_take(edge.low())) continue;
      if (only.value_or(edge.low()) != edge.low() || edge.low() != edge.high()) return count;
      only = edge.low();
    }
    if (!only || !step(*only)) break;
    bytes[count] = static_cast<char>(*only);
  }
  return count;
}

bool Matcher::mask(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                   std::span<float> logits, Token first) const {
  const auto passes = [&](Token token) {
    for (const Token end : end_tokens) {
      if (token == end) return is_complete();
    }
    return Matcher(*this).advance(vocabulary.spelling(token)) && !vocabulary.printed(token).empty();
  };
  const auto call = [](const void* user, Token token) {
    return (*static_cast<decltype(passes)*>(user))(token);
  };
  return mask_tokens(vocabulary, end_tokens, lookahead(), {call, &passes}, logits, first);
}

}  // namespace thimble::core
