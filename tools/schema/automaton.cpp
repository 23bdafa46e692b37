#include "tools/schema/automaton.hpp"

namespace thimble::tools {
namespace {

using Node = Automaton::Node;
using Arc = Automaton::Arc;

}  // namespace

Automaton::Node Automaton::node() {
  budget_.spend(20);  // with its entries in the tables that are made from it
  newest_arcs_.push_back(kNoArc);
  return static_cast<Node>(size() - 1);
}

void Automaton::add(Node from, const Arc& arc) {
  budget_.spend(sizeof(ListedArc) + 16);
  arcs_.push_back({arc, std::exchange(newest_arcs_[from], static_cast<uint32_t>(arcs_.size()))});
}

uint32_t Automaton::number_of(const Guard& guard) {
  if (guard == Guard{}) return 0;
  const uint32_t known = guards_.size();
  const uint32_t number = guards_.number(guard);
  budget_.spend(number == known ? 3 * sizeof(Guard) : 4);
  return number;
}

void Automaton::link(Node from, Node to) { add(from, {.next = to}); }

void Automaton::bytes(Node from, uint8_t low, uint8_t high, Node to, const Terms& terms) {
  add(from,
      {Arc::Kind::kBytes, low, high, terms.counting, to, 0, number_of(terms.guard), terms.marks});
}

void Automaton::byte(Node from, char letter, Node to, const Terms& terms) {
  bytes(from, static_cast<uint8_t>(letter), static_cast<uint8_t>(letter), to, terms);
}

void Automaton::byte(Node from, char letter, Node to) { byte(from, letter, to, {}); }

Automaton::Node Automaton::text(std::string_view literal, Node next) {
  for (size_t i = literal.size(); i-- > 0;) {
    const Node before = node();
    byte(before, literal[i], next);
    next = before;
  }
  return next;
}

Automaton::Node Automaton::either(Node first, Node second) {
  const Node fork = node();
  link(fork, first);
  link(fork, second);
  return fork;
}

Automaton::Node Automaton::open(char bracket, Node rule, Node next, uint32_t family) {
  const Node before = node();
  const auto byte = static_cast<uint8_t>(bracket);
  add(before, {.kind = Arc::Kind::kOpen,
               .low = byte,
               .high = byte,
               .next = next,
               .rule = rule,
               .family = family});
  return before;
}

Automaton::Node Automaton::close(char bracket, Node rule) {
  const Node before = node();
  const auto byte = static_cast<uint8_t>(bracket);
  add(before, {.kind = Arc::Kind::kClose, .low = byte, .high = byte, .next = kEnd, .rule = rule});
  return before;
}

Automaton::Node Automaton::guarded(Node start, const Guard& guard, uint32_t marks) {
  if (guard == Guard{} && marks == 0) return start;
  const Node copy = node();
  for (std::vector<Node> pending = {start}; !pending.empty();) {
    const Node original = pending.back();
    pending.pop_back();
    for_each_arc(original, [&](Arc arc) {
      if (arc.kind == Arc::Kind::kEmpty) return pending.push_back(arc.next);
      arc.guard = number_of(guard);
      arc.marks = marks;
      add(copy, arc);
    });
  }
  return copy;
}

Automaton::Node Automaton::free_body(Node rule) const {
  const auto found = free_bodies_.find(rule);
  return found == free_bodies_.end() ? rule : found->second;
}

Levels::Levels(const Automaton& automaton)
    : automaton_(automaton), levels_(automaton.size(), kNever) {
  // For each node, a list of the arcs that depend on it. Entry 0 ends a list.
  struct Use {
    const Arc* arc;
    Node source;
    uint32_t older;
  };
  std::deque<Use> uses(1);
  std::vector<uint32_t> newest_uses(automaton.size());
  for (Node node = 0; node < automaton.size(); ++node) {
    automaton.for_each_arc(node, [&](const Arc& arc) {
      const auto depend_on = [&](Node used) {
        uses.push_back(
            {&arc, node, std::exchange(newest_uses[used], static_cast<uint32_t>(uses.size()))});
      };
      depend_on(arc.next);
      if (arc.kind == Arc::Kind::kOpen) depend_on(arc.rule);
    });
  }
  levels_[Automaton::kEnd] = 0;
  for (std::deque<Node> lowered = {Automaton::kEnd}; !lowered.empty(); lowered.pop_front()) {
    for (uint32_t i = newest_uses[lowered.front()]; i != 0; i = uses[i].older) {
      automaton.budget().spend(1);
      const Use& use = uses[i];
      if (by(*use.arc) >= levels_[use.source]) continue;
      levels_[use.source] = by(*use.arc);
      lowered.push_back(use.source);
    }
  }
}

uint8_t Levels::by(const Automaton::Arc& arc) const {
  const int inside = arc.kind == Automaton::Arc::Kind::kOpen ? levels_[arc.rule] + 1 : 0;
  const int needed = std::max<int>({inside, levels_[arc.next], automaton_.guard(arc).levels});
  return static_cast<uint8_t>(std::min<int>(needed, kNever));
}

}  // namespace thimble::tools
