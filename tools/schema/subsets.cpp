// The subset construction, from an Automaton to the table of runtime/constraint/table.hpp. A state
// is a set of nodes. A closing bracket's label is the set of rules that it ends.
#include <algorithm>
#include <map>

#include "runtime/constraint/table.hpp"
#include "tools/schema/automaton.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::Edge;
using Node = Automaton::Node;
using Arc = Automaton::Arc;
using Nodes = std::vector<Node>;

constexpr uint8_t kNever = core::kGrammarDepth + 1;
constexpr size_t kStateWork = 24;

void make_set(Nodes& nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

// For each node, the fewest stack entries with which its rule can be finished, or kNever.
class Levels {
 public:
  explicit Levels(Automaton& automaton) : levels_(automaton.size(), kNever) {
    std::vector<std::vector<std::pair<Node, const Arc*>>> users(automaton.size());
    for (Node node = 0; node < automaton.size(); ++node) {
      for (const Arc& arc : automaton.arcs(node)) {
        users[arc.next].emplace_back(node, &arc);
        if (arc.kind == Arc::Kind::kOpen) users[arc.rule].emplace_back(node, &arc);
      }
    }
    levels_[Automaton::kEnd] = 0;
    for (Nodes lowered = {Automaton::kEnd}; !lowered.empty();) {
      const auto& affected = users[lowered.back()];
      lowered.pop_back();
      automaton.spend(affected.size());
      for (const auto& [node, arc] : affected) {
        if (by(*arc) >= levels_[node]) continue;
        levels_[node] = by(*arc);
        lowered.push_back(node);
      }
    }
  }

  [[nodiscard]] uint8_t from(Node node) const { return levels_[node]; }
  [[nodiscard]] uint8_t by(const Arc& arc) const {
    const int inside = arc.kind == Arc::Kind::kOpen ? levels_[arc.rule] + 1 : 0;
    return static_cast<uint8_t>(std::clamp<int>(inside, levels_[arc.next], kNever));
  }

 private:
  std::vector<uint8_t> levels_;
};

// Numbers sets in the order in which they are first seen.
class SetNumbers {
 public:
  uint32_t number(Nodes set) {
    const auto [found, is_new] = numbers_.try_emplace(std::move(set), size());
    if (is_new) sets_.push_back(&found->first);
    return found->second;
  }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(sets_.size()); }
  [[nodiscard]] const Nodes& operator[](uint32_t number) const { return *sets_[number]; }

 private:
  std::map<Nodes, uint32_t> numbers_;
  std::vector<const Nodes*> sets_;
};

class Subsets {
 public:
  explicit Subsets(Automaton& automaton)
      : automaton_(automaton), levels_(automaton), seen_(automaton.size()) {}

  GrammarWords run(Node start) {
    if (levels_.from(start) == kNever) {
      fail("no value satisfies the schema within ", core::kGrammarDepth, " levels of nesting");
    }
    state_of({start});
    for (uint32_t state = 0; state < states_.size(); ++state) expand(state);
    return write();
  }

 private:
  // Where a rule is used: the states that open it, and the labels that it may close with.
  struct RuleUses {
    std::vector<uint32_t> openers;
    std::vector<uint16_t> labels;  // of which it is the first rule
  };

  // The state that has these nodes and all that they reach by empty arcs.
  uint32_t state_of(Nodes pending) {
    Nodes kept;
    ++visit_;
    while (!pending.empty()) {
      const Node node = pending.back();
      pending.pop_back();
      if (std::exchange(seen_[node], visit_) == visit_ || levels_.from(node) == kNever) continue;
      automaton_.spend(1 + automaton_.arcs(node).size());
      bool reads = node == Automaton::kEnd;
      for (const Arc& arc : automaton_.arcs(node)) {
        if (arc.kind == Arc::Kind::kEmpty) pending.push_back(arc.next);
        reads |= arc.kind != Arc::Kind::kEmpty;
      }
      if (reads) kept.push_back(node);
    }
    std::ranges::sort(kept);
    const uint32_t state = states_.number(std::move(kept));
    edges_.resize(states_.size());
    return state;
  }

  [[nodiscard]] std::vector<Arc> arcs_of(uint32_t state) const {
    std::vector<Arc> arcs;
    for (const Node node : states_[state]) {
      automaton_.spend(automaton_.arcs(node).size());
      for (const Arc& arc : automaton_.arcs(node)) {
        if (arc.kind != Arc::Kind::kEmpty && levels_.by(arc) != kNever) arcs.push_back(arc);
      }
    }
    return arcs;
  }

  void expand(uint32_t state) {
    automaton_.spend(kStateWork);
    const std::vector<Arc> arcs = arcs_of(state);
    Nodes cuts;
    Nodes opened;
    for (const Arc& arc : arcs) {
      cuts.insert(cuts.end(), {arc.low, arc.high + 1U});
      if (arc.kind == Arc::Kind::kOpen) opened.push_back(arc.rule);
    }
    make_set(cuts);
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      add_edge(state, arcs, static_cast<uint8_t>(cuts[i]), static_cast<uint8_t>(cuts[i + 1] - 1));
    }
    make_set(opened);
    for (const Node rule : opened) {
      uses_[rule].openers.push_back(state);
      for (const uint16_t label : uses_[rule].labels) add_resume(state, label);
    }
  }

  // Every arc takes either all of the range or none of it.
  void add_edge(uint32_t state, const std::vector<Arc>& arcs, uint8_t low, uint8_t high) {
    automaton_.spend(arcs.size() / 8);
    Edge edge{Edge::range(low, high), Edge::Action::kStep, kNever};
    Nodes targets;
    Arc::Kind kind = Arc::Kind::kEmpty;
    for (const Arc& arc : arcs) {
      if (low < arc.low || low > arc.high) continue;
      if (!targets.empty() && arc.kind != kind) {
        fail("two alternatives differ only in whether a bracket is JSON or text");
      }
      kind = arc.kind;
      targets.push_back(kind == Arc::Kind::kBytes ? arc.next : arc.rule);
      edge.levels = std::min(edge.levels, levels_.by(arc));
    }
    if (targets.empty()) return;
    if (kind == Arc::Kind::kOpen) edge.action = Edge::Action::kOpen;
    if (kind == Arc::Kind::kClose) edge.action = Edge::Action::kClose;
    edge.target =
        kind == Arc::Kind::kClose ? label_of(std::move(targets)) : state_of(std::move(targets));

    std::vector<Edge>& edges = edges_[state];
    if (!edges.empty() && low > 0 && edges.back().takes(low - 1) &&
        edges.back().target == edge.target && edges.back().action == edge.action &&
        edges.back().levels == edge.levels) {
      edges.back().key = Edge::range(static_cast<uint8_t>(edges.back().key), high);
    } else {
      edges.push_back(edge);
    }
  }

  uint16_t label_of(Nodes rules) {
    make_set(rules);
    const Node first = rules[0];
    const uint32_t known = labels_.size();
    const auto label = static_cast<uint16_t>(labels_.number(std::move(rules)));
    if (labels_.size() == known) return label;
    if (known > 0xFFFF) fail("the schema has too many kinds of object and array to compile");
    uses_[first].labels.push_back(label);
    for (const uint32_t opener : uses_[first].openers) add_resume(opener, label);
    return label;
  }

  // Nothing, unless the state opens every rule of the label.
  void add_resume(uint32_t opener, uint16_t label) {
    const Nodes& rules = labels_[label];
    Nodes matched;
    Nodes after;
    for (const Arc& arc : arcs_of(opener)) {
      if (arc.kind != Arc::Kind::kOpen || !std::ranges::binary_search(rules, arc.rule)) continue;
      matched.push_back(arc.rule);
      after.push_back(arc.next);
    }
    make_set(matched);
    if (matched.size() < rules.size()) return;
    const uint32_t target = state_of(std::move(after));
    edges_[opener].push_back({label, Edge::Action::kResume, 0, target});
  }

  GrammarWords write() {
    GrammarWords words = {core::kGrammarMagic, states_.size(), 0};
    uint32_t count = 0;
    for (uint32_t state = 0; state < states_.size(); ++state) {
      const bool may_end = std::ranges::binary_search(states_[state], Automaton::kEnd);
      words.push_back(count << 1U | (may_end ? 1U : 0U));
      count += static_cast<uint32_t>(edges_[state].size());
    }
    words[2] = count;
    words.push_back(count << 1U);
    for (std::vector<Edge>& edges : edges_) {
      // The core tries them in order, and a wide range is the likeliest.
      std::ranges::stable_sort(edges, {}, [](const Edge& edge) {
        return edge.action == Edge::Action::kResume ? 1 : (edge.key & 0xFF) - (edge.key >> 8U);
      });
      for (const Edge& edge : edges) words.insert(words.end(), {edge.first_word(), edge.target});
    }
    return words;
  }

  Automaton& automaton_;
  Levels levels_;
  SetNumbers states_;
  SetNumbers labels_;
  std::vector<std::vector<Edge>> edges_;
  std::map<Node, RuleUses> uses_;
  std::vector<uint32_t> seen_;  // the last visit that reached each node
  uint32_t visit_ = 0;
};

}  // namespace

GrammarWords make_table(Automaton& automaton, Automaton::Node start) {
  return Subsets(automaton).run(start);
}

}  // namespace thimble::tools
