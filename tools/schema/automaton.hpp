// A grammar while it is being written: nondeterministic, and built from the end backwards. Each
// piece takes the node that follows it, and returns the node where it starts.
#pragma once

#include <deque>
#include <map>
#include <string_view>
#include <vector>

#include "runtime/constraint/table.hpp"
#include "tools/schema/budget.hpp"
#include "tools/schema/numbering.hpp"
#include "tools/schema/ranges.hpp"

namespace thimble::tools {

// What must hold for an arc to be followed. runtime/constraint/table.hpp describes the registers.
struct Guard {
  // Whatever the alternative, a byte at one place in a JSON text has at most one of these two.
  CountRange characters{};
  CountRange commas{};
  uint32_t all_marked = 0;
  uint32_t not_all_marked = 0;
  uint32_t none_marked = 0;
  uint8_t levels = 0;  // of nesting that must be left

  [[nodiscard]] bool reads_marks() const {
    return (all_marked | not_all_marked | none_marked) != 0;
  }
  auto operator<=>(const Guard&) const = default;
};

// A rule is what stands between two brackets, and is known by its first node. Rules that are
// alternatives run side by side. They can share the counts, but each would give the marks its own
// meaning. So a rule has a body with no marks, and may have a free body too, which takes keys or
// items in any order and is used where the rule runs alone.
class Automaton {
 public:
  using Node = uint32_t;
  using Counting = core::Edge::Counting;

  struct Arc {
    enum class Kind : uint8_t { kEmpty, kBytes, kOpen, kClose };

    Kind kind = Kind::kEmpty;
    uint8_t low = 0;
    uint8_t high = 0;
    Counting counting = Counting::kNothing;
    Node next = 0;  // for kOpen, after the rule has closed
    Node rule = 0;
    uint32_t guard = 0;  // its number
    uint32_t marks = 0;  // that it sets
    // Rules of one family, other than 0, part ways before any of them uses a mark.
    uint32_t family = 0;
  };

  // What an arc demands and does, besides reading its byte.
  struct Terms {
    Guard guard{};
    Counting counting = Counting::kNothing;
    uint32_t marks = 0;
  };

  // Where the text may end.
  static constexpr Node kEnd = 0;

  explicit Automaton(Budget& budget) : budget_(budget) { guards_.number({}); }

  Node node();
  void link(Node from, Node to);
  void bytes(Node from, uint8_t low, uint8_t high, Node to, const Terms& terms);
  void byte(Node from, char letter, Node to, const Terms& terms);
  void byte(Node from, char letter, Node to);

  Node text(std::string_view literal, Node next);
  Node either(Node first, Node second);
  Node open(char bracket, Node rule, Node next, uint32_t family = 0);
  Node close(char bracket, Node rule);
  // A copy of `start` whose first arcs, which have no guard yet, have this one and set `marks`.
  Node guarded(Node start, const Guard& guard, uint32_t marks = 0);

  void set_free_body(Node rule, Node body) { free_bodies_[rule] = body; }
  // The rule itself, if it has none.
  [[nodiscard]] Node free_body(Node rule) const;

  [[nodiscard]] Budget& budget() const { return budget_; }
  [[nodiscard]] size_t size() const { return newest_arcs_.size(); }
  [[nodiscard]] const Guard& guard(const Arc& arc) const { return guards_[arc.guard]; }

  // The arcs stay where they are while others are added.
  template <typename Visit>
  void for_each_arc(Node node, const Visit& visit) const {
    for (uint32_t i = newest_arcs_[node]; i != kNoArc; i = arcs_[i].older) visit(arcs_[i].arc);
  }

 private:
  static constexpr uint32_t kNoArc = 0xFFFFFFFF;

  struct ListedArc {
    Arc arc;
    uint32_t older;
  };

  void add(Node from, const Arc& arc);
  uint32_t number_of(const Guard& guard);

  Budget& budget_;
  std::deque<ListedArc> arcs_;
  std::vector<uint32_t> newest_arcs_ = {kNoArc};
  Numbering<Guard> guards_;
  std::map<Node, Node> free_bodies_;
};

// For each node, the fewest stack entries with which its rule can be finished.
class Levels {
 public:
  static constexpr uint8_t kNever = core::kGrammarDepth + 1;

  explicit Levels(const Automaton& automaton);

  [[nodiscard]] uint8_t from(Automaton::Node node) const { return levels_[node]; }
  [[nodiscard]] uint8_t by(const Automaton::Arc& arc) const;

 private:
  const Automaton& automaton_;
  std::vector<uint8_t> levels_;
};

// The deterministic table, with no path that cannot be finished. Empty if no text matches.
std::vector<uint32_t> make_table(const Automaton& automaton, Automaton::Node start);

}  // namespace thimble::tools
