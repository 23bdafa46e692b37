// Free bodies, which take an object's keys or an array's items in any order and each at most once.
// Each key or item has one of the matcher's marks.
#pragma once

#include <span>

#include "tools/schema/automaton.hpp"
#include "tools/schema/containers.hpp"

namespace thimble::tools {

// It is written in two steps, as whether a key is offered depends on how deep its value must nest,
// which is known only when all rules have been written.
class FreeObject {
 public:
  using Node = Automaton::Node;

  static bool suits(const ObjectPlan& plan);

  // `end` is the closing bracket, with the gap before it.
  FreeObject(Automaton& automaton, const ObjectPlan& plan, Node rule, Node end);

  // Where each value has to lead. The values are added in the plan's order.
  [[nodiscard]] Node after_value() const { return after_value_; }
  void add_value(Node value) { values_.push_back(value); }
  // A key that is not declared, with its value.
  void add_other_member(Node member) { a_.link(other_member_, member); }

  void finish(const Levels& levels);

 private:
  // One of the plan's presences, as marks.
  struct Marks {
    uint32_t required = 0;
    uint32_t forbidden = 0;
  };

  // The tag has none.
  [[nodiscard]] uint32_t mark_of(size_t property) const;
  [[nodiscard]] uint8_t levels_for(uint32_t keys, const Levels& levels) const;
  // One of them holds exactly if one of the keys can come next.
  [[nodiscard]] std::vector<Guard> guards_for(uint32_t keys, const Levels& levels) const;

  Automaton& a_;
  const ObjectPlan& plan_;
  Node rule_;
  Node after_value_;
  Node other_member_;
  std::vector<Node> values_;
  std::vector<Marks> presences_;
};

bool suits_any_order(const ArrayPlan& plan);
void add_free_array(Automaton& automaton, const ArrayPlan& plan, Automaton::Node rule,
                    Automaton::Node end);

// What a container's count asks of the commas so far: at its end, and at one more.
Guard guard_of_end(CountRange count);
Guard guard_of_comma(CountRange count);

}  // namespace thimble::tools
