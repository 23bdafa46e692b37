// What may stand between the brackets of an object or an array, as worked out from a shape. Equal
// plans share one rule of the grammar.
#pragma once

#include "tools/schema/shape_finder.hpp"

namespace thimble::tools {

struct ObjectPlan {
  struct Property {
    std::string_view name;
    Demands value;

    auto operator<=>(const Property&) const = default;
  };
  enum class Presence : uint8_t { kOptional, kRequired, kForbidden };
  // Keys that the model makes up.
  struct Others {
    SharedLanguage names;
    CountRange length;
    Demands value;

    auto operator<=>(const Others&) const = default;
  };

  std::vector<Property> properties;
  // Alternatives, each with an entry for each property.
  std::set<std::vector<Presence>> presences;
  std::vector<Others> others;
  CountRange count;
  // The index of a property whose value tells this plan from its alternatives.
  std::optional<size_t> tag;

  auto operator<=>(const ObjectPlan&) const = default;
};

struct ArrayPlan {
  std::vector<Demands> first_items;
  Demands other_items;
  CountRange count;
  // If so, the items are different ones of these values.
  bool is_unique = false;
  std::vector<const json::value*> unique_values;

  auto operator<=>(const ArrayPlan&) const = default;
};

class ContainerPlanner {
 public:
  ContainerPlanner(ShapeFinder& finder, Rigour rigour, Budget& budget)
      : finder_(finder), rigour_(rigour), budget_(budget) {}

  // The plans for those of the shapes that are objects. Shapes that differ only in which keys they
  // must or must not have share one.
  std::vector<ObjectPlan> plan_objects(const Shapes& shapes);
  // If a key's value tells the plans apart, makes that key the tag of each.
  void find_tag(std::vector<ObjectPlan>& plans);
  ArrayPlan plan_array(const Shape& shape);

 private:
  ObjectPlan plan_object(const Shape& shape);
  void plan_other_keys(const Shape& shape, const Demands& on_names, ObjectPlan& plan);
  void plan_count(const Shape& shape, ObjectPlan& plan) const;
  bool is_tag(std::string_view name, const std::vector<ObjectPlan>& plans);
  std::optional<std::vector<const json::value*>> list_values(const Demands& demands);

  ShapeFinder& finder_;
  Rigour rigour_;
  Budget& budget_;
  std::map<int64_t, json::value> integers_;  // that were listed from their bounds
};

}  // namespace thimble::tools
