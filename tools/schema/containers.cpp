#include "tools/schema/containers.hpp"

#include <cmath>

#include "runtime/constraint/table.hpp"
#include "tools/schema/validity.hpp"

namespace thimble::tools {
namespace {

using Presence = ObjectPlan::Presence;

// The keys that match the same ones of an object's patterns.
struct KeyRegion {
  SharedLanguage names;
  std::set<const Pattern*> matched;
};

std::vector<KeyRegion> split_by(const std::vector<KeyRegion>& regions, const Pattern* pattern,
                                Budget& budget) {
  std::vector<KeyRegion> parts;
  for (const KeyRegion& region : regions) {
    budget.spend(128 * (1 + region.matched.size()));
    KeyRegion inside = region;
    inside.names =
        intersection(region.names, pattern->whole_language(Reading::kSurely, budget), budget);
    inside.matched.insert(pattern);
    parts.push_back(std::move(inside));
    parts.push_back(
        {difference(region.names, pattern->whole_language(Reading::kPossibly, budget), budget),
         region.matched});
  }
  std::erase_if(parts, [](const KeyRegion& part) { return part.names->is_empty(); });
  return parts;
}

Demands demands_in(const KeyRegion& region, const Shape& shape) {
  Demands demands;
  for (const Schema* part : shape.parts) {
    bool is_other = true;
    for (const auto& [pattern, schema] : part->pattern_properties) {
      if (!region.matched.contains(pattern)) continue;
      add_demand(demands, {schema});
      is_other = false;
    }
    if (is_other) add_demand(demands, {part->other_properties});
  }
  return demands;
}

// Whether keys that no `properties` or pattern names are wanted. A schema that merely tolerates
// them would have a model make them up.
bool invites_other_keys(const Shape& shape, size_t declared) {
  bool describes_keys = !shape.required.empty();
  for (const Schema* part : shape.parts) {
    describes_keys |= part->property_order || !part->pattern_properties.empty();
    if (part->other_properties == nullptr) continue;
    const json::value& others = *part->other_properties->view.get();
    const bool is_described = others.is_object() && !others.get_object().empty();
    if (is_described || (declared == 0 && others != false)) return true;
  }
  return !describes_keys || shape.count.least > declared;
}

const Schema* part_that(const Shape& shape, bool (*has)(const Schema&)) {
  const auto found =
      std::ranges::find_if(shape.parts, [&](const Schema* part) { return has(*part); });
  return found == shape.parts.end() ? nullptr : *found;
}

// The matcher's count of commas stops somewhere.
CountRange countable(CountRange count) {
  if (count.is_bounded()) count.most = std::min(count.most, core::kMostCommas);
  if (count.least > core::kMostCommas) count.most = 0;
  return count;
}

}  // namespace

std::vector<ObjectPlan> ContainerPlanner::plan_objects(const Shapes& shapes) {
  std::map<ObjectPlan, size_t> index_by_rest;
  std::vector<ObjectPlan> plans;
  for (const Shape& shape : shapes) {
    if (shape.types != kObjectType) continue;
    ObjectPlan plan = plan_object(shape);
    auto presences = std::exchange(plan.presences, {});
    const auto [known, is_new] = index_by_rest.try_emplace(plan, plans.size());
    if (is_new) plans.push_back(std::move(plan));
    plans[known->second].presences.merge(presences);
  }
  return plans;
}

ObjectPlan ContainerPlanner::plan_object(const Shape& shape) {
  Demands on_names;
  for (const Schema* part : shape.parts) add_demand(on_names, {part->property_names});
  ObjectPlan plan;
  std::vector<Presence> presence;
  for (const std::string_view name : shape.declared_keys()) {
    budget_.spend(128);
    const bool is_allowed =
        !shape.forbidden.contains(name) && std::ranges::all_of(on_names, [&](const Demand& each) {
          return is_valid(json::string(name), each.schema, Reading::kSurely, budget_);
        });
    const bool is_required = shape.required.contains(name);
    if (is_required && !is_allowed) return {};
    Demands value = shape.of_property(name, budget_);
    if (is_required && rigour_ >= Rigour::kSatisfiable) {
      std::erase_if(value, [](const Demand& each) { return each.schema->types == 0; });
    }
    plan.properties.push_back({name, std::move(value)});
    const Presence otherwise = is_allowed ? Presence::kOptional : Presence::kForbidden;
    presence.push_back(is_required ? Presence::kRequired : otherwise);
  }
  plan.presences = {presence};
  plan_other_keys(shape, on_names, plan);
  plan_count(shape, plan);
  return plan;
}

void ContainerPlanner::plan_other_keys(const Shape& shape, const Demands& on_names,
                                       ObjectPlan& plan) {
  std::vector<const Pattern*> patterns;
  for (const Schema* part : shape.parts) {
    if (part->other_properties != nullptr && part->other_properties->types == 0 &&
        part->pattern_properties.empty())
      return;
    for (const auto& [pattern, schema] : part->pattern_properties) {
      budget_.spend(patterns.size());
      if (std::ranges::count(patterns, pattern) == 0) patterns.push_back(pattern);
    }
  }
  const bool takes_any = invites_other_keys(shape, plan.properties.size());
  if (!takes_any && patterns.empty()) return;

  std::vector<std::string_view> taken = shape.declared_keys();
  taken.insert(taken.end(), shape.forbidden.begin(), shape.forbidden.end());
  std::vector<KeyRegion> regions = {
      {difference(all_texts(), listed_texts(taken, budget_), budget_), {}}};
  for (const Pattern* pattern : patterns) regions = split_by(regions, pattern, budget_);

  const Outcomes& names = finder_.outcomes(on_names);
  std::vector<std::string_view> listed;
  for (const json::value* name : names.constants) {
    if (name->is_string()) listed.emplace_back(name->get_string());
  }
  std::vector<std::pair<SharedLanguage, CountRange>> allowed = {
      {listed_texts(listed, budget_), {}}};
  for (const Shape& name : names.shapes) {
    if (name.types == kStringType) allowed.emplace_back(name.language, name.count);
  }
  for (const KeyRegion& region : regions) {
    if (region.matched.empty() && !takes_any) continue;
    for (const auto& [language, length] : allowed) {
      budget_.spend(128);
      SharedLanguage both = intersection(region.names, language, budget_);
      if (!both->is_empty())
        plan.others.push_back({std::move(both), length, demands_in(region, shape)});
    }
  }
}

void ContainerPlanner::plan_count(const Shape& shape, ObjectPlan& plan) const {
  plan.count = countable(shape.count);
  if (plan.count.least <= shape.required.size()) plan.count.least = 0;
  if (plan.others.empty() && plan.count.most >= plan.properties.size())
    plan.count.most = CountRange::kUnbounded;
  // A key that is made up could be repeated, so all of them together count as one.
  if (plan.others.empty() || plan.count.least <= plan.properties.size() + 1) return;
  if (rigour_ == Rigour::kStrict) {
    const auto has_least = [](const Schema& part) { return part.property_count.least > 1; };
    Culprit{part_that(shape, has_least), "minProperties"}.refuse(
        "needs more than one key that is not declared, which is not supported");
  }
  plan.count.least = 1;
}

bool ContainerPlanner::is_tag(std::string_view name, const std::vector<ObjectPlan>& plans) {
  std::set<std::string> seen;
  for (const ObjectPlan& plan : plans) {
    budget_.spend(plan.properties.size() + plan.presences.size());
    const auto property = std::ranges::find(plan.properties, name, &ObjectPlan::Property::name);
    if (property == plan.properties.end()) return false;
    for (const std::vector<Presence>& presence : plan.presences) {
      if (presence.begin()[property - plan.properties.begin()] != Presence::kRequired) return false;
    }
    const Outcomes& values = finder_.outcomes(property->value);
    if (!values.shapes.empty()) return false;
    for (const json::value* value : values.constants) {
      budget_.spend(32);
      if (!seen.insert(identity_of(*value)).second) return false;
    }
  }
  return true;
}

void ContainerPlanner::find_tag(std::vector<ObjectPlan>& plans) {
  if (plans.size() < 2) return;
  const auto tag = std::ranges::find_if(plans[0].properties,
                                        [&](const auto& each) { return is_tag(each.name, plans); });
  if (tag == plans[0].properties.end()) return;
  for (ObjectPlan& plan : plans) {
    const auto own = std::ranges::find(plan.properties, tag->name, &ObjectPlan::Property::name);
    plan.tag = static_cast<size_t>(own - plan.properties.begin());
  }
}

ArrayPlan ContainerPlanner::plan_array(const Shape& shape) {
  ArrayPlan plan;
  plan.count = countable(shape.count);
  const size_t first = shape.first_item_count();
  budget_.spend(64 * (1 + first) * (1 + shape.parts.size()));
  for (size_t i = 0; i < first; ++i) plan.first_items.push_back(shape.of_item(i));
  plan.other_items = shape.of_item(first);
  const Schema* unique = part_that(shape, [](const Schema& part) { return part.has_unique_items; });
  if (unique == nullptr || plan.count.most <= 1) return plan;
  if (auto values = first == 0 ? list_values(plan.other_items) : std::nullopt) {
    plan.is_unique = true;
    plan.unique_values = std::move(*values);
  } else if (rigour_ == Rigour::kStrict) {
    Culprit{unique, "uniqueItems"}.refuse(
        "is supported only for items that are all from one enum or one short range of integers");
  }
  return plan;
}

std::optional<std::vector<const json::value*>> ContainerPlanner::list_values(
    const Demands& demands) {
  constexpr double kWidestRange = 255;
  const Outcomes& outcomes = finder_.outcomes(demands);
  std::vector<const json::value*> values = outcomes.constants;
  std::set<int64_t> integers;
  for (const Shape& shape : outcomes.shapes) {
    const NumberRange range = shape.numbers.range;
    if (shape.types != kIntegerType || range.most - range.least > kWidestRange) return std::nullopt;
    const Language& spellings = *finder_.spellings(shape);
    budget_.spend(4096);
    for (int64_t each = std::llround(range.least); each <= std::llround(range.most); ++each) {
      if (spellings.contains(std::to_string(each))) integers.insert(each);
    }
  }
  for (const json::value* value : values) {
    if (type_of(*value) == kIntegerType) integers.erase(std::llround(value->to_number<double>()));
  }
  budget_.spend(8 * values.size() + 128 * integers.size());
  for (const int64_t each : integers)
    values.push_back(&integers_.try_emplace(each, each).first->second);
  return values;
}

}  // namespace thimble::tools
