// Multiplies out allOf, anyOf, oneOf, not, if and dependencies, one value at a time. What is left
// is a list of shapes, each of one type and with no such keywords.
//
// Every value of a shape is valid. The shapes may miss valid values, most of all where a value has
// to fail a schema, as it must for all but one of a oneOf.
#pragma once

#include "tools/schema/keywords.hpp"
#include "tools/schema/shape.hpp"

namespace thimble::tools {

// What a value may be.
struct Outcomes {
  std::vector<const json::value*> constants;
  Shapes shapes;  // of objects, arrays, strings and numbers
  Culprit doubt;  // a keyword for which valid values may have been missed

  [[nodiscard]] bool is_empty() const { return constants.empty() && shapes.empty(); }
};

class ShapeFinder {
 public:
  ShapeFinder(Rigour rigour, Budget& budget) : rigour_(rigour), budget_(budget) {}

  // The reference stays valid. If there are none for want of a way to enforce a keyword, that is
  // refused, or is passed over, as the rigour says.
  const Outcomes& outcomes(const Demands& demands);
  const SharedLanguage& spellings(const Shape& number);

 private:
  // One value's search.
  struct Search {
    bool excludes = true;  // false passes over all that the value has to fail
    std::vector<const Schema*> path{};
    Culprit doubt{};
    bool has_missed = false;  // a way to fail a schema that is not followed up
  };

  // Whether its values can be listed, and validated one by one.
  static bool is_constant(const Shape& shape);
  const Outcomes& exact_outcomes(const Demands& demands);
  Outcomes find(const Demands& demands, bool excludes);
  void add_constants(const Shape& shape, const Demands& demands, bool excludes,
                     std::set<std::string>& seen, Outcomes& outcomes);
  bool is_impossible(const Demands& demands);
  bool is_impossible(const Shape& shape);
  Shape copy(const Shape& shape);
  void append(Shapes& to, Shapes more);

  // shape_finder.cpp: the values that satisfy a schema.
  Shapes with(Shapes shapes, const Schema* schema, Search& search);
  Shapes with(const Shape& shape, const Schema* schema, Search& search);
  bool merge(Shape& shape, const Schema& schema);
  Shapes with_choice(Shapes shapes, const Culprit& choice, Search& search);
  Shapes branches(const Shape& shape, const Culprit& choice, Search& search);
  Shapes settle(Shapes shapes, Search& search);
  Shapes with_dependency(Shape shape, std::string_view key, const Schema* needs, Search& search);

  // exclusion.cpp: the values that fail one.
  class Exclusion;
  Shapes without(Shape shape, const Schema& schema, Search& search);

  Rigour rigour_;
  Budget& budget_;
  int depth_ = 0;                                     // of the calls that recurse
  std::map<Demands, std::optional<Outcomes>> exact_;  // empty while the search goes on
  std::vector<const Demands*> looking_at_;
  std::map<Demands, Outcomes> loosened_;
  std::deque<Schema> stand_ins_;
  std::map<NumberRules, SharedLanguage> spellings_;
};

}  // namespace thimble::tools
