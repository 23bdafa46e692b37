// Works out a Lookahead from the table alone, so that tables need to know nothing of a vocabulary.
#include <algorithm>
#include <limits>

#include "runtime/constraint/matcher.hpp"

namespace thimble::core {

// Looks at the nearby states, which are those that letters and spaces lead to. A character is plain
// if it leads from each of them to another.
class Matcher::Survey {
 public:
  explicit Survey(const Matcher& matcher) : matcher_(matcher), states_{matcher.state_} {}

  void fill(Lookahead& ahead) {
    // Breadth first, and only as far as a word can reach.
    size_t visited = 0;
    for (uint32_t distance = 0; distance <= kWordTail + 1; ++distance) {
      for (const size_t end = count_; visited < end; ++visited) visit(states_[visited]);
    }
    if (is_lost_) return;
    ahead.plain_room = room_;
    ahead.are_letters_alike = are_letters_alike_;
    if (visited < count_) return;
    for (uint8_t byte = ' '; byte < 0x80; ++byte) {
      ahead.is_plain_ascii[byte] = byte != '"' && is_plain({byte, byte, 0, 0, 0});
    }
    static constexpr Characters kBeyondAscii[] = {
        {0xC2, 0xDF, 0x80, 0xBF, 1}, {0xE0, 0xE0, 0xA0, 0xBF, 2}, {0xE1, 0xEC, 0x80, 0xBF, 2},
        {0xED, 0xED, 0x80, 0x9F, 2}, {0xEE, 0xEF, 0x80, 0xBF, 2}, {0xF0, 0xF0, 0x90, 0xBF, 3},
        {0xF1, 0xF3, 0x80, 0xBF, 3}, {0xF4, 0xF4, 0x80, 0x8F, 3}};
    ahead.is_plain_beyond_ascii = true;
    for (const Characters& each : kBeyondAscii) ahead.is_plain_beyond_ascii &= is_plain(each);
  }

 private:
  // In UTF-8: the ranges of the first two bytes, and how many follow the first.
  struct Characters {
    uint8_t low, high, second_low, second_high, following;
  };

  [[nodiscard]] bool is_nearby(uint32_t state) const {
    size_t i = 0;
    while (i < count_ && states_[i] != state) ++i;
    return i < count_;
  }

  // Whether the edge takes any of the 26 letters from `first` on.
  bool takes_letters(const Edge& edge, uint8_t first) {
    const auto last = static_cast<uint8_t>(first + 25);
    if (edge.low() > last || edge.high() < first) return false;
    are_letters_alike_ &= edge.low() <= first && edge.high() >= last;
    return true;
  }

  // Plain characters end where a condition would change. A closing quote's does not concern them.
  void limit_room(const Edge& edge) {
    const bool is_least = edge.action == Edge::Action::kIfCharactersAtLeast;
    if (!is_least && edge.action != Edge::Action::kIfCharactersAtMost) return;
    const uint32_t change = is_least ? edge.target : edge.target + 1;
    if (change > matcher_.characters_ && edge.key != Edge::range('"', '"')) {
      room_ = std::min(room_, change - matcher_.characters_);
    }
  }

  void visit(uint32_t state) {
    const GrammarTable& table = matcher_.table_;
    for (uint32_t i = table.first_edge(state); i < table.first_edge(state + 1); ++i) {
      const Edge edge = table.edge(i);
      if (edge.action == Edge::Action::kResume) continue;
      limit_room(edge);
      const bool takes_small = takes_letters(edge, 'a');
      const bool is_in_word = takes_letters(edge, 'A') || takes_small || edge.takes(' ');
      if (!is_in_word || edge.action > Edge::Action::kResume) continue;
      if (edge.action != Edge::Action::kStep || count_ == states_.size()) {
        is_lost_ = true;
      } else if (!is_nearby(edge.target)) {
        states_[count_++] = edge.target;
      }
    }
  }

  [[nodiscard]] bool is_plain(const Characters& characters) const {
    for (size_t i = 0; i < count_; ++i) {
      uint32_t state = states_[i];
      uint8_t low = characters.low;
      uint8_t high = characters.high;
      for (uint32_t at = 0; at <= characters.following; ++at) {
        Move move;
        if (!matcher_.find(state, low, move)) return false;
        const Edge& edge = move.edge;
        const bool only_counts = edge.counting == Edge::Counting::kNothing ||
                                 edge.counting == Edge::Counting::kCharacter;
        const bool only_steps = edge.action == Edge::Action::kStep && move.marks == 0;
        if (!only_counts || !only_steps || edge.high() < high) return false;
        state = edge.target;
        low = at == 0 ? characters.second_low : 0x80;
        high = at == 0 ? characters.second_high : 0xBF;
      }
      if (!is_nearby(state)) return false;
    }
    return true;
  }

  const Matcher& matcher_;
  std::array<uint32_t, 64> states_;
  size_t count_ = 1;
  uint32_t room_ = std::numeric_limits<uint32_t>::max();
  bool are_letters_alike_ = true;
  bool is_lost_ = false;  // some nearby states are not known
};

Lookahead Matcher::lookahead() const {
  Lookahead ahead;
  for (size_t byte = 0; byte < ahead.may_start.size(); ++byte) {
    ahead.may_start[byte] = would_take(static_cast<uint8_t>(byte));
  }
  Survey(*this).fill(ahead);
  return ahead;
}

}  // namespace thimble::core
