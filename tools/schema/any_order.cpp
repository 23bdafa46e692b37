#include "tools/schema/any_order.hpp"

#include <functional>

#include "tools/schema/json_syntax.hpp"

namespace thimble::tools {
namespace {

using Node = Automaton::Node;

struct MarkedText {
  std::string text;
  uint32_t mark;
  Node next;

  auto operator<=>(const MarkedText&) const = default;
};

// A trie, in which a branch may be taken if one of the guards for its texts' marks holds. So no
// text is begun that cannot be finished.
Node add_trie(Automaton& a, std::vector<MarkedText> texts,
              const std::function<std::vector<Guard>(uint32_t)>& guards_for) {
  struct Branch {
    std::span<const MarkedText> texts;
    size_t shared_bytes;
    Node node;
  };
  std::ranges::sort(texts);
  const Node root = a.node();
  for (std::vector<Branch> pending = {{texts, 0, root}}; !pending.empty();) {
    const auto [all, at, node] = pending.back();
    pending.pop_back();
    for (std::span<const MarkedText> rest = all; !rest.empty();) {
      const std::string& text = rest[0].text;
      size_t count = 1;
      if (text.size() == at) {
        a.link(node, rest[0].next);
      } else {
        uint32_t marks = rest[0].mark;
        for (; count < rest.size() && rest[count].text[at] == text[at]; ++count)
          marks |= rest[count].mark;
        const Node next = a.node();
        for (const Guard& guard : count == all.size() ? std::vector<Guard>(1) : guards_for(marks)) {
          a.byte(node, text[at], next, {guard});
        }
        pending.push_back({rest.first(count), at + 1, next});
      }
      rest = rest.subspan(count);
    }
  }
  return root;
}

}  // namespace

Guard guard_of_end(CountRange count) {
  return {.commas = {.least = std::max(count.least, 1U) - 1}};
}

Guard guard_of_comma(CountRange count) {
  if (count.most < 2) return {.levels = Levels::kNever};
  return {.commas = {.most = count.most - (count.is_bounded() ? 2 : 0)}};
}

bool FreeObject::suits(const ObjectPlan& plan) {
  const size_t marked = plan.properties.size() - (plan.tag ? 1 : 0);
  const bool has_an_order = plan.properties.size() + plan.others.size() > 1;
  return has_an_order && marked <= core::kGrammarMarks && !plan.count.is_bounded() &&
         plan.count.least <= 1;
}

FreeObject::FreeObject(Automaton& automaton, const ObjectPlan& plan, Node rule, Node end)
    : a_(automaton), plan_(plan), rule_(rule), after_value_(a_.node()), other_member_(a_.node()) {
  for (const std::vector<ObjectPlan::Presence>& presence : plan.presences) {
    Marks& marks = presences_.emplace_back();
    for (size_t i = 0; i < presence.size(); ++i) {
      if (presence[i] == ObjectPlan::Presence::kRequired) marks.required |= mark_of(i);
      if (presence[i] == ObjectPlan::Presence::kForbidden) marks.forbidden |= mark_of(i);
    }
    a_.link(after_value_,
            a_.guarded(end, {.all_marked = marks.required, .none_marked = marks.forbidden}));
  }
}

uint32_t FreeObject::mark_of(size_t property) const {
  if (property == plan_.tag) return 0;
  return 1U << (plan_.tag && property > *plan_.tag ? property - 1 : property);
}

uint8_t FreeObject::levels_for(uint32_t keys, const Levels& levels) const {
  uint8_t most = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    if ((keys & mark_of(i)) != 0) most = std::max(most, levels.from(values_[i]));
  }
  return most;
}

std::vector<Guard> FreeObject::guards_for(uint32_t keys, const Levels& levels) const {
  std::vector<Guard> guards;
  for (const auto& [required, forbidden] : presences_) {
    const uint8_t least = levels_for(required, levels);
    // With fewer levels left, fewer of the keys fit.
    for (uint32_t fitting = keys & ~forbidden; fitting != 0;) {
      a_.budget().spend(4 * values_.size());
      const uint8_t needed = std::max(least, levels_for(fitting, levels));
      guards.push_back({.not_all_marked = fitting, .none_marked = forbidden, .levels = needed});
      for (size_t i = 0; i < values_.size(); ++i) {
        if (std::max(least, levels.from(values_[i])) == needed) fitting &= ~mark_of(i);
      }
    }
  }
  make_set(guards);
  return guards;
}

void FreeObject::finish(const Levels& levels) {
  std::vector<MarkedText> keys;
  uint32_t all = 0;
  for (size_t i = 0; i < values_.size(); ++i) {
    if (i == plan_.tag) continue;
    const Node colon = a_.guarded(add_colon(a_, values_[i]), {}, mark_of(i));
    keys.push_back({key_text(plan_.properties[i].name), mark_of(i), colon});
    all |= mark_of(i);
  }
  const Node key = add_trie(a_, keys, [&](uint32_t marks) { return guards_for(marks, levels); });
  // Puts a comma or a gap before any member that can come next.
  const auto member_after = [&](Node (*add_start)(Automaton&, Node)) {
    const Node start = add_start(a_, other_member_);
    const Node declared = add_start(a_, key);
    for (const Guard& guard : guards_for(all, levels)) a_.link(start, a_.guarded(declared, guard));
    return start;
  };
  a_.link(after_value_, member_after(add_comma));
  if (const std::optional<size_t> tag = plan_.tag) {
    // Until the tag is known, alternatives run side by side and must keep their declared order.
    const Node tag_first = add_gap(a_, add_key(a_, plan_.properties[*tag].name, values_[*tag]));
    return a_.set_free_body(rule_, a_.either(tag_first, rule_));
  }
  const Node body = member_after(add_gap);
  if (plan_.count.least == 0 && std::ranges::count(presences_, 0U, &Marks::required) > 0) {
    a_.link(body, a_.close('}', rule_));
  }
  a_.set_free_body(rule_, body);
}

bool suits_any_order(const ArrayPlan& plan) {
  const std::vector<const json::value*>& values = plan.unique_values;
  return values.size() > 1 && values.size() <= core::kGrammarMarks &&
         std::ranges::none_of(values,
                              [](const json::value* each) { return each->is_structured(); });
}

// An item is marked by the byte after it, as 1 may yet become 10.
void add_free_array(Automaton& a, const ArrayPlan& plan, Node rule, Node end) {
  const std::vector<const json::value*>& values = plan.unique_values;
  const uint32_t all = ~0U >> (core::kGrammarMarks - values.size());
  const Node item = a.node();
  const Node comma = add_comma(a, item);
  std::vector<MarkedText> texts;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t mark = 1U << i;
    Guard to_end = guard_of_end(plan.count);
    Guard to_go_on = guard_of_comma(plan.count);
    to_end.none_marked = to_go_on.none_marked = mark;
    to_go_on.not_all_marked = all & ~mark;
    const Node ending = a.guarded(end, to_end);
    texts.push_back(
        {json_text(*values[i]), mark, a.either(ending, a.guarded(comma, to_go_on, mark))});
  }
  a.link(item, add_trie(a, texts, [](uint32_t marks) {
           return std::vector{Guard{.not_all_marked = marks}};
         }));
  const Node body = add_gap(a, item);
  if (plan.count.least == 0) a.link(body, a.close(']', rule));
  a.set_free_body(rule, body);
}

}  // namespace thimble::tools
