#include "tools/schema/validity.hpp"

#include "tools/util/characters.hpp"

namespace thimble::tools {
namespace {

class Validator {
 public:
  explicit Validator(Budget& budget) : budget_(budget) {}

  bool passes(const json::value& value, const Schema* given, Reading reading) {
    constexpr int kMostDepth = 128;  // which only a cycle of references reaches
    if (given == nullptr) return true;
    if (depth_ == kMostDepth) return reading == Reading::kPossibly;
    budget_.spend(8);
    const Schema& schema = reading == Reading::kSurely ? *given : given->loosest();
    ++depth_;
    const bool result =
        passes_alone(value, schema, reading) && passes_others(value, schema, reading);
    --depth_;
    return result;
  }

 private:
  std::string identity(const json::value& value) {
    std::string text = identity_of(value);
    budget_.spend(16 + text.size());
    return text;
  }

  bool passes_alone(const json::value& value, const Schema& schema, Reading reading) {
    if ((schema.types.value_or(kAllTypes) & type_of(value)) == 0) return false;
    if (schema.listed && !schema.listed->identities.contains(identity(value))) return false;
    if (value.is_number()) {
      const auto number = value.to_number<double>();
      return schema.range.contains(number) &&
             (!schema.factor || schema.factor->divides(Decimal::of(number)));
    }
    if (const json::string* text = value.if_string()) {
      budget_.spend(text->size() / 8);
      return schema.length.contains(count_characters(*text)) &&
             std::ranges::all_of(schema.patterns, [&](const Pattern* pattern) {
               return pattern->matches(*text, reading, budget_);
             });
    }
    if (value.is_array()) return array_passes(value.get_array(), schema, reading);
    return !value.is_object() || object_passes(value, schema, reading);
  }

  bool array_passes(const json::array& items, const Schema& schema, Reading reading) {
    budget_.spend(items.size());
    std::set<std::string> seen;
    for (size_t i = 0; i < items.size(); ++i) {
      if (!passes(items[i], schema.of_item(i), reading)) return false;
      if (schema.has_unique_items && !seen.insert(identity(items[i])).second) return false;
    }
    return schema.item_count.contains(items.size());
  }

  bool object_passes(const json::value& value, const Schema& schema, Reading reading) {
    const json::object& members = value.get_object();
    budget_.spend(8 * (members.size() + schema.required.size() + schema.dependencies.size()));
    for (const auto& member : members) {
      if (!passes(json::string(member.key()), schema.property_names, reading)) return false;
      for (const Schema* each : schema.of_property(member.key(), opposite(reading), budget_)) {
        if (!passes(member.value(), each, reading)) return false;
      }
    }
    for (const auto& [name, needs] : schema.dependencies) {
      if (members.contains(name) && !passes(value, needs, reading)) return false;
    }
    return schema.property_count.contains(members.size()) &&
           std::ranges::all_of(schema.required, [&](auto name) { return members.contains(name); });
  }

  // The keywords that apply other schemas to the same value.
  bool passes_others(const json::value& value, const Schema& schema, Reading reading) {
    const auto holds = [&](const Schema* each) { return passes(value, each, reading); };
    const auto fails = [&](const Schema* each) { return !passes(value, each, opposite(reading)); };
    if (!std::ranges::all_of(schema.all_of, holds)) return false;
    if (schema.any_of && std::ranges::none_of(*schema.any_of, holds)) return false;
    if (schema.one_of) {
      const auto others = std::ssize(*schema.one_of) - 1;
      if (std::ranges::none_of(*schema.one_of, holds)) return false;
      if (std::ranges::count_if(*schema.one_of, fails) < others) return false;
    }
    if (schema.negated != nullptr && !fails(schema.negated)) return false;
    return schema.condition == nullptr || (holds(schema.condition) && holds(schema.if_met)) ||
           (fails(schema.condition) && holds(schema.if_not_met));
  }

  Budget& budget_;
  int depth_ = 0;
};

}  // namespace

bool is_valid(const json::value& value, const Schema* schema, Reading reading, Budget& budget) {
  return Validator(budget).passes(value, schema, reading);
}

}  // namespace thimble::tools
