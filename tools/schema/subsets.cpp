// The subset construction, from an Automaton to the table of runtime/constraint/table.hpp. A state
// is a set of nodes. A closing bracket's label is the set of rules that it ends.
#include <algorithm>
#include <map>
#include <span>

#include "tools/schema/automaton.hpp"

namespace thimble::tools {
namespace {

using core::Edge;
using Node = Automaton::Node;
using Arc = Automaton::Arc;
using Nodes = std::vector<Node>;
using Arcs = std::vector<const Arc*>;
using Edges = std::vector<Edge>;

void add_conditions(const Guard& guard, Edges& edges) {
  using Action = Edge::Action;
  const auto add = [&](Action action, uint32_t operand, uint32_t unless = 0) {
    if (operand != unless) edges.push_back({.action = action, .target = operand});
  };
  add(Action::kIfCharactersAtLeast, guard.characters.least);
  add(Action::kIfCharactersAtMost, guard.characters.most, CountRange::kUnbounded);
  add(Action::kIfCommasAtLeast, guard.commas.least);
  add(Action::kIfCommasAtMost, guard.commas.most, CountRange::kUnbounded);
  add(Action::kIfAllMarked, guard.all_marked);
  add(Action::kIfNotAllMarked, guard.not_all_marked);
  add(Action::kIfNoneMarked, guard.none_marked);
}

// Numbers the states. Most have a single node, and those are kept without a set.
class StateNumbers {
 public:
  StateNumbers(size_t nodes, Budget& budget) : of_single_(nodes, kNone), budget_(budget) {}

  uint32_t number(Nodes nodes) {
    if (nodes.size() == 1) {
      uint32_t& state = of_single_[nodes[0]];
      if (state == kNone) state = add({nodes[0], nullptr});
      return state;
    }
    budget_.spend(16);
    const auto [found, is_new] = of_set_.try_emplace(std::move(nodes));
    if (!is_new) return found->second;
    budget_.spend(80 + sizeof(Node) * found->first.capacity());
    return found->second = add({0, &found->first});
  }

  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(states_.size()); }
  [[nodiscard]] std::span<const Node> operator[](uint32_t number) const {
    const Members& members = states_[number];
    return members.set == nullptr ? std::span(&members.single, 1) : std::span(*members.set);
  }

 private:
  static constexpr uint32_t kNone = 0xFFFFFFFF;

  struct Members {
    Node single;
    const Nodes* set;
  };

  uint32_t add(const Members& members) {
    budget_.spend(sizeof members + 8);
    states_.push_back(members);
    return size() - 1;
  }

  std::vector<uint32_t> of_single_;
  std::map<Nodes, uint32_t> of_set_;
  std::deque<Members> states_;
  Budget& budget_;
};

class Subsets {
 public:
  explicit Subsets(const Automaton& automaton)
      : automaton_(automaton),
        budget_(automaton.budget()),
        levels_(automaton),
        states_(automaton.size(), budget_),
        seen_(automaton.size()) {}

  std::vector<uint32_t> run(Node start) {
    if (levels_.from(start) == Levels::kNever) return {};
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

  // The edges that a range of bytes has. Their keys are filled in last.
  struct Run {
    uint8_t low;
    uint8_t high;
    Edges edges;
  };

  // The state that has these nodes and all that they reach by empty arcs.
  uint32_t state_of(Nodes pending) {
    Nodes kept;
    ++visit_;
    while (!pending.empty()) {
      const Node node = pending.back();
      pending.pop_back();
      if (std::exchange(seen_[node], visit_) == visit_) continue;
      if (levels_.from(node) == Levels::kNever) continue;
      bool reads = node == Automaton::kEnd;
      automaton_.for_each_arc(node, [&](const Arc& arc) {
        budget_.spend(1);
        if (arc.kind == Arc::Kind::kEmpty) pending.push_back(arc.next);
        reads |= arc.kind != Arc::Kind::kEmpty;
      });
      if (reads) kept.push_back(node);
    }
    std::ranges::sort(kept);
    return states_.number({kept.begin(), kept.end()});
  }

  [[nodiscard]] Arcs arcs_of(uint32_t state) const {
    Arcs arcs;
    for (const Node node : states_[state]) {
      automaton_.for_each_arc(node, [&](const Arc& arc) {
        budget_.spend(2);
        if (arc.kind != Arc::Kind::kEmpty && levels_.by(arc) != Levels::kNever)
          arcs.push_back(&arc);
      });
    }
    return arcs;
  }

  void expand(uint32_t state) {
    const Arcs arcs = arcs_of(state);
    std::vector<uint32_t> cuts;
    Nodes opened;
    for (const Arc* arc : arcs) {
      cuts.insert(cuts.end(), {arc->low, arc->high + 1U});
      if (arc->kind == Arc::Kind::kOpen) opened.push_back(arc->rule);
    }
    make_set(cuts);
    std::vector<Run> runs;
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      Run run{static_cast<uint8_t>(cuts[i]), static_cast<uint8_t>(cuts[i + 1] - 1), {}};
      run.edges = edges_for(arcs, run.low);
      if (!runs.empty() && runs.back().edges == run.edges) {
        runs.back().high = run.high;
      } else {
        runs.push_back(std::move(run));
      }
    }
    // The core tries them in order, and a wide range of ASCII is the likeliest.
    std::ranges::stable_sort(
        runs, {}, [](const Run& run) { return run.low < 0x80 ? run.low - run.high : 1; });
    for (Run& run : runs) {
      for (Edge& edge : run.edges) {
        budget_.spend(sizeof edge + 8);
        edge.key = Edge::range(run.low, run.high);
        edges_.push_back(edge);
      }
    }
    edge_ends_.push_back(edges_.size());
    make_set(opened);
    for (const Node rule : opened) {
      uses_[rule].openers.push_back(state);
      for (const uint16_t label : uses_[rule].labels) add_resume(state, label);
    }
  }

  // Arcs that read marks belong to a rule that runs alone, so each gets one edge, which it
  // shares with the unguarded arcs. The others get an edge for each span of counts over which the
  // same ones may be followed.
  Edges edges_for(const Arcs& all, uint8_t byte) {
    budget_.spend(4 + all.size() / 4);
    Edges edges;
    Arcs arcs;
    Arcs marked;
    bool counts_commas = false;
    for (const Arc* arc : all) {
      if (byte < arc->low || byte > arc->high) continue;
      const Guard& guard = automaton_.guard(*arc);
      if (guard.reads_marks()) {
        marked.push_back(arc);
      } else {
        arcs.push_back(arc);
        counts_commas |= guard.commas != CountRange{};
      }
    }
    for (const Arc* arc : marked) {
      budget_.spend(arcs.size());
      Arcs together = {arc};
      std::ranges::copy_if(arcs, std::back_inserter(together),
                           [](const Arc* each) { return each->guard == 0; });
      add_move(together, automaton_.guard(*arc), edges);
    }
    const auto counter = counts_commas ? &Guard::commas : &Guard::characters;
    std::vector<uint64_t> cuts;
    for (const Arc* arc : arcs) {
      const CountRange& range = automaton_.guard(*arc).*counter;
      cuts.insert(cuts.end(), {range.least, uint64_t{range.most} + 1});
    }
    make_set(cuts);
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      budget_.spend(arcs.size());
      Guard guard;
      guard.*counter = {static_cast<uint32_t>(cuts[i]), static_cast<uint32_t>(cuts[i + 1] - 1)};
      Arcs allowed;
      for (const Arc* arc : arcs) {
        if ((automaton_.guard(*arc).*counter).contains((guard.*counter).least))
          allowed.push_back(arc);
      }
      add_moves(std::move(allowed), guard, edges);
    }
    return edges;
  }

  // Near the limit of nesting, a bracket opens only the rules that can still be finished.
  void add_moves(Arcs arcs, Guard guard, Edges& edges) {
    if (!arcs.empty() && arcs[0]->kind != Arc::Kind::kOpen) return add_move(arcs, guard, edges);
    while (!arcs.empty()) {
      guard.levels = 0;
      for (const Arc* arc : arcs) guard.levels = std::max(guard.levels, levels_.by(*arc));
      add_move(arcs, guard, edges);
      std::erase_if(arcs, [&](const Arc* arc) { return levels_.by(*arc) == guard.levels; });
    }
  }

  // The arcs are of one kind, as all alternatives agree on whether a bracket is inside a string.
  void add_move(const Arcs& arcs, const Guard& guard, Edges& edges) {
    const Arc& first = *arcs[0];
    Edge edge{.levels = Levels::kNever};
    Nodes targets;
    uint32_t marks = 0;
    bool is_alone = true;
    for (const Arc* arc : arcs) {
      targets.push_back(first.kind == Arc::Kind::kBytes ? arc->next : arc->rule);
      edge.levels = std::min(edge.levels, std::max(guard.levels, levels_.by(*arc)));
      edge.counting = std::max(edge.counting, arc->counting);
      marks |= arc->marks;
      is_alone &= arc->rule == first.rule || (first.family != 0 && arc->family == first.family);
    }
    if (first.kind == Arc::Kind::kClose) {
      edge.action = Edge::Action::kClose;
      edge.target = label_of(std::move(targets));
    } else {
      if (first.kind == Arc::Kind::kOpen) edge.action = Edge::Action::kOpen;
      if (first.kind == Arc::Kind::kOpen && is_alone) {
        for (Node& rule : targets) rule = automaton_.free_body(rule);
      }
      edge.target = state_of(std::move(targets));
    }
    add_conditions(guard, edges);
    if (marks != 0) edges.push_back({.action = Edge::Action::kMark, .target = marks});
    edges.push_back(edge);
  }

  uint16_t label_of(Nodes rules) {
    make_set(rules);
    const Node first = rules[0];
    const uint32_t known = labels_.size();
    const auto label = static_cast<uint16_t>(labels_.number(std::move(rules)));
    if (labels_.size() == known) return label;
    budget_.spend(known > 0xFFFF ? Budget::kWhole : 256 + sizeof(Node) * labels_[label].capacity());
    uses_[first].labels.push_back(label);
    for (const uint32_t opener : uses_[first].openers) add_resume(opener, label);
    return label;
  }

  // Nothing, unless the state opens every rule of the label.
  void add_resume(uint32_t opener, uint16_t label) {
    const Nodes& rules = labels_[label];
    Nodes matched;
    Nodes after;
    for (const Arc* arc : arcs_of(opener)) {
      if (arc->kind != Arc::Kind::kOpen || !std::ranges::binary_search(rules, arc->rule)) continue;
      matched.push_back(arc->rule);
      after.push_back(arc->next);
    }
    make_set(matched);
    if (matched.size() < rules.size()) return;
    budget_.spend(64);
    resumes_.emplace(opener, Edge{label, Edge::Action::kResume, 0, state_of(std::move(after))});
  }

  [[nodiscard]] std::vector<uint32_t> write() const {
    const auto edge_count = static_cast<uint32_t>(edges_.size() + resumes_.size());
    std::vector<uint32_t> words = {core::kGrammarMagic, states_.size(), edge_count};
    words.reserve(core::grammar_words(states_.size(), edge_count));
    words.resize(core::grammar_words(states_.size(), 0), edge_count << 1U);
    uint32_t written = 0;
    const auto write_edge = [&](const Edge& edge) {
      words.insert(words.end(), {edge.first_word(), edge.target});
      ++written;
    };
    size_t edge = 0;
    auto resume = resumes_.begin();
    for (uint32_t state = 0; state < states_.size(); ++state) {
      const bool may_end = states_[state][0] == Automaton::kEnd;
      words[core::kGrammarHeaderWords + state] = written << 1U | (may_end ? 1U : 0U);
      for (; edge < edge_ends_[state]; ++edge) write_edge(edges_[edge]);
      for (; resume != resumes_.end() && resume->first == state; ++resume)
        write_edge(resume->second);
    }
    return words;
  }

  const Automaton& automaton_;
  Budget& budget_;
  Levels levels_;
  StateNumbers states_;
  Numbering<Nodes> labels_;
  std::deque<Edge> edges_;
  std::deque<size_t> edge_ends_;  // for each state
  std::multimap<uint32_t, Edge> resumes_;
  std::map<Node, RuleUses> uses_;
  std::vector<uint32_t> seen_;  // the last visit that reached each node
  uint32_t visit_ = 0;
};

}  // namespace

std::vector<uint32_t> make_table(const Automaton& automaton, Automaton::Node start) {
  return Subsets(automaton).run(start);
}

}  // namespace thimble::tools
