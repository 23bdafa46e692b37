#include "runtime/constraint/matcher.hpp"

#include <algorithm>
#include <limits>
#include <optional>

namespace thimble::core {

bool Matcher::close(uint32_t label) {
  if (depth_ == 0) return false;
  const uint32_t opener = stack_[depth_ - 1];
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
  for (uint32_t i = table_.first_edge(state_); i < table_.first_edge(state_ + 1); ++i) {
    const Edge edge = table_.edge(i);
    if (!edge.takes(byte)) continue;
    if (edge.levels > kGrammarDepth - depth_) return false;
    if (edge.action == Edge::Action::kClose) return close(edge.target);
    if (edge.action == Edge::Action::kOpen) {
      if (depth_ == kGrammarDepth) return false;
      stack_[depth_++] = state_;
    }
    state_ = edge.target;
    return true;
  }
  return false;
}

bool Matcher::advance(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(),
                     [&](char byte) { return step(static_cast<uint8_t>(byte)); });
}

size_t Matcher::take_forced(std::span<char> bytes) {
  size_t count = 0;
  for (; count < bytes.size() && !is_complete(); ++count) {
    std::optional<uint8_t> only;
    for (uint32_t i = table_.first_edge(state_); i < table_.first_edge(state_ + 1); ++i) {
      const Edge edge = table_.edge(i);
      if (edge.action == Edge::Action::kResume) continue;
      const auto byte = static_cast<uint8_t>(edge.key);
      if (only || edge.key != Edge::range(byte, byte)) return count;
      only = byte;
    }
    if (!only || !step(*only)) break;
    bytes[count] = static_cast<char>(*only);
  }
  return count;
}

Lookahead Matcher::lookahead() const {
  Lookahead ahead;
  for (size_t byte = 0; byte < ahead.may_start.size(); ++byte) {
    ahead.may_start[byte] = would_take(static_cast<uint8_t>(byte));
  }
  return ahead;
}

bool Matcher::mask(const Vocabulary& vocabulary, std::span<const Token> end_tokens,
                   std::span<float> logits) const {
  // Outside a string, most tokens fail at their first byte.
  std::array<bool, 256> may_start{};
  for (size_t byte = 0; byte < may_start.size(); ++byte) {
    may_start[byte] = Matcher(*this).step(static_cast<uint8_t>(byte));
  }
  const auto is_allowed = [&](Token token) {
    if (std::find(end_tokens.begin(), end_tokens.end(), token) != end_tokens.end()) {
      return is_complete();
    }
    const std::string_view bytes = vocabulary.spelling(token);
    return !bytes.empty() && may_start[static_cast<uint8_t>(bytes[0])] &&
           Matcher(*this).advance(bytes) && !vocabulary.printed(token).empty();
  };
  bool any = false;
  for (Token token = 0; token < logits.size(); ++token) {
    if (is_allowed(token)) {
      any = true;
    } else {
      logits[token] = -std::numeric_limits<float>::infinity();
    }
  }
  return any;
}

}  // namespace thimble::core
