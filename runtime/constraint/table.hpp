// A grammar table: a deterministic pushdown automaton over bytes, as 32-bit words.
//
//   | magic | states | edges | a word for each state, and one more | two words for each edge |
//
//   state   first edge << 1 | may end here        State 0 is the start.
//   edge    key | action << 16 | counting << 20 | levels << 24, then the target
//
// Nesting is all that the stack is for. kOpen pushes the state that it leaves. kClose pops one, and
// its target is a label: the popped state's kResume edge with that key says where to go on. So two
// alternatives can share an opening bracket, and are told apart by how they close.
//
// Three registers spare a table from having a state for each count. One counts characters. Each
// level of nesting has the other two, which start at zero: a count of commas, and 32 marks, for the
// keys or items that have been used. The actions after kResume do not move. They qualify the next
// edge that does, and their target is an operand. A byte takes the first edge whose conditions
// hold.
//
// Version 1 is the same, without the registers.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/base/status.hpp"

namespace thimble::core {

inline constexpr uint32_t kGrammarMagic = 0x32524754;       // "TGR2"
inline constexpr uint32_t kFirstGrammarMagic = 0x31524754;  // "TGR1"
inline constexpr size_t kGrammarHeaderWords = 3;
inline constexpr uint32_t kGrammarDepth = THIMBLE_GRAMMAR_DEPTH;
inline constexpr uint32_t kGrammarMarks = 32;
inline constexpr uint32_t kMostCommas = 0xFFFF;  // where their count stops

struct Edge {
  enum class Action : uint8_t {
    kStep,
    kOpen,
    kClose,
    kResume,
    kIfCharactersAtLeast,
    kIfCharactersAtMost,
    kIfCommasAtLeast,
    kIfCommasAtMost,
    kIfAllMarked,
    kIfNotAllMarked,
    kIfNoneMarked,
    kMark,
  };
  enum class Counting : uint8_t { kNothing, kRestartCharacters, kCharacter, kComma };

  uint16_t key = 0;  // lowest byte | highest byte << 8, or the label of a kResume
  Action action = Action::kStep;
  // How many free stack entries a reply needs to finish its current level by way of this edge. With
  // fewer, the edge may not be taken, so that a recursive grammar does not walk into a dead end.
  uint8_t levels = 0;
  uint32_t target = 0;
  Counting counting = Counting::kNothing;

  bool operator==(const Edge&) const = default;

  static constexpr uint16_t range(uint8_t low, uint8_t high) {
    return static_cast<uint16_t>(low | high << 8U);
  }
  [[nodiscard]] uint8_t low() const { return static_cast<uint8_t>(key); }
  [[nodiscard]] uint8_t high() const { return static_cast<uint8_t>(key >> 8U); }
  [[nodiscard]] bool takes(uint8_t byte) const {
    return byte >= low() && byte <= high() && action != Action::kResume;
  }
  [[nodiscard]] uint32_t first_word() const {
    return key | static_cast<uint32_t>(action) << 16U | static_cast<uint32_t>(counting) << 20U |
           uint32_t{levels} << 24U;
  }
};

constexpr uint64_t grammar_words(uint64_t states, uint64_t edges) {
  return kGrammarHeaderWords + states + 1 + 2 * edges;
}

// A view of a table that has passed `check`.
class GrammarTable {
 public:
  static Status check(std::span<const uint32_t> words);

  GrammarTable() = default;
  explicit GrammarTable(std::span<const uint32_t> words)
      : states_(words.data() + kGrammarHeaderWords), edges_(states_ + words[1] + 1) {}

  [[nodiscard]] bool may_end(uint32_t state) const { return (states_[state] & 1U) != 0; }
  // A state's edges end where those of the next begin.
  [[nodiscard]] uint32_t first_edge(uint32_t state) const { return states_[state] >> 1U; }
  [[nodiscard]] Edge edge(size_t index) const {
    const uint32_t word = edges_[2 * index];
    return {static_cast<uint16_t>(word), static_cast<Edge::Action>(word >> 16U & 0xFU),
            static_cast<uint8_t>(word >> 24U), edges_[2 * index + 1],
            static_cast<Edge::Counting>(word >> 20U & 0xFU)};
  }

 private:
  const uint32_t* states_ = nullptr;
  const uint32_t* edges_ = nullptr;
};

}  // namespace thimble::core
