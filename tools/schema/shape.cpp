#include "tools/schema/shape.hpp"

namespace thimble::tools {

void add_demand(Demands& demands, const Demand& demand) {
  if (demand.schema != nullptr && std::ranges::count(demands, demand) == 0)
    demands.push_back(demand);
}

std::vector<std::string_view> Shape::declared_keys() const {
  std::vector<std::string_view> keys;
  std::set<std::string_view> seen;
  const auto add = [&](const std::vector<std::string_view>& names) {
    for (const std::string_view name : names) {
      if (seen.insert(name).second) keys.push_back(name);
    }
  };
  for (const Schema* part : parts) {
    if (part->property_order) add(*part->property_order);
  }
  add(required_order);
  return keys;
}

bool Shape::may_have(std::string_view name) const {
  const auto declares = [&](const Schema* part) { return part->properties.contains(name); };
  return !forbidden.contains(name) &&
         (required.contains(name) || std::ranges::any_of(parts, declares));
}

Demands Shape::of_property(std::string_view name, Budget& budget) const {
  budget.spend((16 + parts.size() / 8) * (1 + parts.size()) + on_properties.size());
  Demands demands;
  for (const Schema* part : parts) {
    for (const Schema* each : part->of_property(name, Reading::kPossibly, budget))
      add_demand(demands, {each});
  }
  for (const auto& [key, demand] : on_properties) {
    if (key == name) add_demand(demands, demand);
  }
  return demands;
}

Demands Shape::of_item(size_t index) const {
  Demands demands;
  for (const Schema* part : parts) add_demand(demands, {part->of_item(index)});
  for (const auto& [at, demand] : on_items) {
    if (at == index) add_demand(demands, demand);
  }
  return demands;
}

size_t Shape::first_item_count() const {
  size_t first = 0;
  for (const Schema* part : parts) first = std::max(first, part->first_items.size());
  for (const auto& [at, demand] : on_items) first = std::max(first, at + 1);
  return first;
}

void Shape::require(std::string_view name) {
  if (required.insert(name).second) required_order.push_back(name);
}

size_t Shape::size_bytes() const {
  const size_t entries =
      required.size() + forbidden.size() + on_properties.size() + on_items.size() + deferred.size();
  return sizeof(Shape) + 64 * entries + 8 * (parts.size() + numbers.excluded.size());
}

}  // namespace thimble::tools
