#include "tools/schema/grammar_writer.hpp"

#include <functional>

#include "tools/schema/any_order.hpp"
#include "tools/schema/json_syntax.hpp"

namespace thimble::tools {
namespace {

using Node = Automaton::Node;

class GrammarWriter {
 public:
  GrammarWriter(Automaton& automaton, Rigour rigour, KeyOrder order)
      : a_(automaton),
        order_(order),
        finder_(rigour, a_.budget()),
        planner_(finder_, rigour, a_.budget()) {}

  Node run(const Demands& demands) {
    const Node start = value(demands, Automaton::kEnd);
    // Rules wait their turn, so that a schema can refer to itself through one.
    for (; !waiting_.empty(); waiting_.pop_front()) waiting_.front()();
    if (free_objects_.empty()) return start;
    const Levels levels(a_);
    for (FreeObject& object : free_objects_) object.finish(levels);
    return start;
  }

 private:
  using Presence = ObjectPlan::Presence;

  struct Opening {
    char bracket;
    Node rule;
    uint32_t family;
  };

  Node value(const Demands& demands, Node next) {
    const Outcomes& outcomes = finder_.outcomes(demands);
    const Node start = a_.node();
    for (const json::value* constant : outcomes.constants)
      a_.link(start, add_constant(a_, *constant, next));
    for (const Shape& shape : outcomes.shapes) {
      if (shape.types == kStringType) {
        a_.link(start, add_string(a_, *shape.language, shape.count, next));
      } else if ((shape.types & kNumberTypes) != 0) {
        a_.link(start, add_bare(a_, *finder_.spellings(shape), next));
      }
    }
    for (const auto& [bracket, rule, family] : openings(outcomes)) {
      a_.link(start, a_.open(bracket, rule, next, family));
    }
    return start;
  }

  const std::vector<Opening>& openings(const Outcomes& outcomes) {
    const auto [known, is_new] = openings_.try_emplace(&outcomes);
    if (!is_new) return known->second;
    std::vector<ObjectPlan> objects = planner_.plan_objects(outcomes.shapes);
    if (order_ == KeyOrder::kAny) planner_.find_tag(objects);
    const auto family = static_cast<uint32_t>(openings_.size());
    for (const ObjectPlan& plan : objects) {
      known->second.push_back({'{', rule_for(plan, object_rules_), plan.tag ? family : 0});
    }
    for (const Shape& shape : outcomes.shapes) {
      if (shape.types != kArrayType) continue;
      known->second.push_back({'[', rule_for(planner_.plan_array(shape), array_rules_), 0});
    }
    return known->second;
  }

  template <typename Plan>
  Node rule_for(const Plan& plan, std::map<Plan, Node>& rules) {
    const auto [known, is_new] = rules.try_emplace(plan);
    if (!is_new) return known->second;
    a_.budget().spend(512);
    waiting_.emplace_back([this, entry = &*known] { write_rule(entry->first, entry->second); });
    return known->second = a_.node();
  }

  void write_rule(const ObjectPlan& plan, Node rule) {
    const Node end = add_gap(a_, a_.close('}', rule));
    for (const std::vector<Presence>& presence : plan.presences) {
      a_.link(rule, add_gap(a_, ordered_members(plan, presence, end)));
      if (plan.count.least == 0 && std::ranges::count(presence, Presence::kRequired) == 0) {
        a_.link(rule, a_.close('}', rule));
      }
    }
    if (order_ != KeyOrder::kAny || !FreeObject::suits(plan)) return;
    FreeObject& free = free_objects_.emplace_back(a_, plan, rule, end);
    for (const auto& property : plan.properties)
      free.add_value(value(property.value, free.after_value()));
    for (const auto& others : plan.others)
      free.add_other_member(other_member(others, free.after_value()));
  }

  // `members[n]` starts any member from here up to the next required one, when n have been written.
  // Declared members are counted in this way so that Levels sees which can be had.
  Node ordered_members(const ObjectPlan& plan, const std::vector<Presence>& presence, Node end) {
    const CountRange count = plan.count;
    const size_t highest =
        std::min<size_t>(count.is_bounded() ? count.most : count.least, presence.size());
    const Node others = other_members(plan, end);
    const Node nothing = a_.node();
    std::vector<Node> members(highest + 1);
    for (size_t n = 0; n <= highest; ++n) members[n] = count.contains(n + 1) ? others : nothing;
    bool may_end = true;
    for (size_t i = presence.size(); i-- > 0;) {
      if (presence[i] == Presence::kForbidden) continue;
      const auto& [name, demands] = plan.properties[i];
      const bool is_required = presence[i] == Presence::kRequired;
      for (size_t n = 0; n <= std::min(highest, i); ++n) {
        Node member = nothing;
        if (n < count.most) {
          const Node after = add_comma(a_, members[std::min(n + 1, highest)]);
          if (may_end && n + 1 >= count.least) a_.link(after, end);
          member = add_key(a_, name, value(demands, after));
        }
        members[n] = is_required ? member : a_.either(member, members[n]);
      }
      may_end &= !is_required;
    }
    return members[0];
  }

  Node other_members(const ObjectPlan& plan, Node end) {
    const Node member = a_.node();
    if (plan.others.empty()) return member;
    const Node after =
        a_.either(end, a_.guarded(add_comma(a_, member), guard_of_comma(plan.count)));
    for (const auto& others : plan.others) a_.link(member, other_member(others, after));
    return member;
  }

  Node other_member(const ObjectPlan::Others& others, Node next) {
    return add_string(a_, *others.names, others.length, add_colon(a_, value(others.value, next)));
  }

  void write_rule(const ArrayPlan& plan, Node rule) {
    if (plan.count.is_empty()) return;
    if (plan.count.least == 0) a_.link(rule, a_.close(']', rule));
    if (plan.count.most == 0) return;
    const Node end = add_gap(a_, a_.close(']', rule));
    if (!plan.is_unique) return a_.link(rule, add_gap(a_, items(plan, end)));
    if (plan.unique_values.size() < plan.count.least) return;
    a_.link(rule, add_gap(a_, ordered_unique_items(plan, end)));
    if (suits_any_order(plan)) add_free_array(a_, plan, rule, end);
  }

  Node items(const ArrayPlan& plan, Node end) {
    const CountRange count = plan.count;
    Node item = a_.node();
    if (plan.first_items.size() < count.most) {
      const Node more = a_.guarded(add_comma(a_, item), guard_of_comma(count));
      a_.link(item, value(plan.other_items, a_.either(more, a_.guarded(end, guard_of_end(count)))));
    }
    for (size_t i = std::min<size_t>(plan.first_items.size(), count.most); i-- > 0;) {
      const Node after = add_comma(a_, item);
      if (i + 1 >= count.least) a_.link(after, end);
      item = value(plan.first_items[i], after);
    }
    return item;
  }

  // An item is offered only if enough are left after it.
  Node ordered_unique_items(const ArrayPlan& plan, Node end) {
    const Node ending = a_.guarded(end, guard_of_end(plan.count));
    Node items = a_.node();
    for (uint32_t left = 1; left <= plan.unique_values.size(); ++left) {
      const Node more = a_.guarded(add_comma(a_, items), guard_of_comma(plan.count));
      const Node item =
          add_constant(a_, *plan.unique_values.rbegin()[left - 1], a_.either(ending, more));
      const uint32_t least_before = std::max(plan.count.least, left) - left;
      items = a_.either(a_.guarded(item, {.commas = {.least = least_before}}), items);
    }
    return items;
  }

  Automaton& a_;
  KeyOrder order_;
  ShapeFinder finder_;
  ContainerPlanner planner_;
  std::map<const Outcomes*, std::vector<Opening>> openings_;
  std::map<ObjectPlan, Node> object_rules_;
  std::map<ArrayPlan, Node> array_rules_;
  std::deque<std::function<void()>> waiting_;
  std::deque<FreeObject> free_objects_;
};

}  // namespace

Node write_grammar(Automaton& automaton, const Demands& demands, Rigour rigour, KeyOrder order) {
  return GrammarWriter(automaton, rigour, order).run(demands);
}

}  // namespace thimble::tools
