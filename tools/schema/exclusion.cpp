// The values of a shape that fail a schema. Each keyword is a way to fail it, and each way narrows
// the shape. If one way loses no value, as with a discriminator, the others are not needed.
#include <cmath>

#include "tools/schema/shape_finder.hpp"

namespace thimble::tools {

class ShapeFinder::Exclusion {
 public:
  Exclusion(ShapeFinder& finder, Shape& shape, Search& search)
      : finder_(finder), budget_(finder.budget_), shape_(shape), search_(search) {}

  Shapes run(const Schema& schema) {
    if (always_fails(schema, 0)) {
      ways_.push_back(std::move(shape_));
    } else {
      add_ways(schema);
    }
    return std::move(ways_);
  }

 private:
  static constexpr int kDeepestExclusion = 96;
  static constexpr size_t kMostWays = 32;

  // It may forbid or demand what the shape would not have had anyway.
  bool always_fails(const Schema& given, int depth) {
    const Schema& schema = given.loosest();
    budget_.spend(8 + 4 * schema.required.size());
    if ((schema.types.value_or(kAllTypes) & shape_.types) == 0) return true;
    if (schema.listed) budget_.spend(schema.listed->values.size() / 4);
    const auto has_type = [&](const json::value* value) {
      return (type_of(*value) & shape_.types) != 0;
    };
    if (schema.listed && std::ranges::none_of(schema.listed->values, has_type)) return true;
    if (shape_.types == kObjectType && object_always_fails(schema)) return true;
    const auto fails = [&](const Schema* each) {
      return depth < 8 && always_fails(*each, depth + 1);
    };
    return std::ranges::any_of(schema.all_of, fails);
  }

  bool object_always_fails(const Schema& schema) {
    for (const std::string_view name : shape_.required_order) {
      for (const Schema* each : schema.of_property(name, Reading::kSurely, budget_)) {
        Demands both = shape_.of_property(name, budget_);
        if (!is_tag(*each) || std::ranges::count(both, Demand{each}) > 0) continue;
        add_demand(both, {&each->loosest()});
        if (!finder_.is_impossible(both)) continue;
        // That no value was found does not prove that there is none, so the demand is still made.
        shape_.on_properties.emplace_back(name, Demand{each, true});
        return true;
      }
    }
    for (const std::string_view name : schema.required) {
      if (shape_.may_have(name)) continue;
      shape_.forbidden.insert(name);
      return true;
    }
    return false;
  }

  // Whether it is likely to tell alternatives apart, and quick to try.
  static bool is_tag(const Schema& schema) { return !schema.property_order; }

  template <typename Narrow>
  void add_way(const Narrow& narrow) {
    if (is_full()) return;
    Shape way = finder_.copy(shape_);
    narrow(way);
    if (!finder_.is_impossible(way)) ways_.push_back(std::move(way));
  }

  bool is_full() {
    search_.has_missed |= ways_.size() >= kMostWays;
    return ways_.size() >= kMostWays;
  }

  void add_ways(Shapes ways) {
    for (Shape& way : ways) {
      if (!is_full() && !finder_.is_impossible(way)) ways_.push_back(std::move(way));
    }
  }

  Shapes without_all(Shapes shapes, std::span<const Schema* const> schemas) {
    for (const Schema* schema : schemas) {
      Shapes rest;
      for (Shape& shape : shapes) {
        if (rest.size() < kMostWays)
          finder_.append(rest, finder_.without(std::move(shape), *schema, search_));
      }
      shapes = std::move(rest);
    }
    return shapes;
  }

  void add_ways(const Schema& given) {
    const Schema& schema = given.loosest();
    if (finder_.depth_ > kDeepestExclusion) {
      search_.has_missed = true;
      return;
    }
    budget_.spend(16 + (schema.listed ? schema.listed->values.size() : 0));
    ++finder_.depth_;
    if (shape_.types == kStringType) add_string_ways(schema);
    if ((shape_.types & kNumberTypes) != 0) add_number_ways(schema);
    if (shape_.types == kArrayType) add_array_ways(schema);
    if (shape_.types == kObjectType) add_object_ways(schema);
    for (const Schema* each : schema.all_of) add_ways(*each);
    if (schema.any_of) add_ways(without_all({finder_.copy(shape_)}, *schema.any_of));
    if (schema.one_of) add_ways(without_all({finder_.copy(shape_)}, *schema.one_of));
    search_.has_missed |= schema.one_of.has_value();  // Matching two fails it too.
    if (schema.negated != nullptr) add_ways(finder_.with(shape_, schema.negated, search_));
    if (schema.if_met != nullptr) {
      add_ways(without_all(finder_.with(shape_, schema.condition, search_), {&schema.if_met, 1}));
    }
    if (schema.if_not_met != nullptr) {
      add_ways(
          without_all({finder_.copy(shape_)}, std::array{schema.condition, schema.if_not_met}));
    }
    --finder_.depth_;
  }

  void add_count_ways(CountRange count) {
    if (count.least > 0) add_way([&](Shape& way) { way.count.narrow({.most = count.least - 1}); });
    if (count.is_bounded())
      add_way([&](Shape& way) { way.count.narrow({.least = count.most + 1}); });
  }

  void add_string_ways(const Schema& schema) {
    const auto add_outside = [&](const SharedLanguage& language) {
      add_way([&](Shape& way) { way.language = difference(way.language, language, budget_); });
    };
    add_count_ways(schema.length);
    search_.has_missed |= !schema.patterns.empty();
    for (const Pattern* pattern : schema.patterns) {
      add_outside(pattern->whole_language(Reading::kPossibly, budget_));
    }
    if (!schema.listed) return;
    std::vector<std::string_view> texts;
    for (const json::value* value : schema.listed->values) {
      if (value->is_string()) texts.emplace_back(value->get_string());
    }
    add_outside(listed_texts(texts, budget_));
  }

  void add_number_ways(const Schema& schema) {
    constexpr double kInfinity = NumberRange::kUnbounded;
    const Types other_half = shape_.types & ~schema.types.value_or(kAllTypes);
    if (other_half != 0) add_way([&](Shape& way) { way.types = other_half; });
    if (const double least = schema.range.least; least > -kInfinity) {
      add_way([&](Shape& way) {
        way.numbers.range.narrow({.most = std::nextafter(least, -kInfinity)});
      });
    }
    if (const double most = schema.range.most; most < kInfinity) {
      add_way([&](Shape& way) {
        way.numbers.range.narrow({.least = std::nextafter(most, kInfinity)});
      });
    }
    if (schema.factor)
      add_way([&](Shape& way) { way.numbers.non_factors.push_back(*schema.factor); });
    if (!schema.listed) return;
    add_way([&](Shape& way) {
      for (const json::value* value : schema.listed->values) {
        if (value->is_number()) way.numbers.excluded.push_back(value->to_number<double>());
      }
    });
  }

  // Of the items that are all alike, only the first is made to fail.
  void add_array_ways(const Schema& schema) {
    add_count_ways(schema.item_count);
    search_.has_missed |= schema.listed || schema.has_unique_items;
    for (uint32_t index = 0; index <= schema.first_items.size(); ++index) {
      if (schema.of_item(index) == nullptr) continue;
      add_way([&](Shape& way) {
        way.count.narrow({.least = index + 1});
        way.on_items.emplace_back(index, Demand{schema.of_item(index), true});
      });
    }
  }

  // No key is made up just to fail a schema.
  void add_object_ways(const Schema& schema) {
    search_.has_missed |= schema.listed || !schema.properties.empty() ||
                          !schema.pattern_properties.empty() ||
                          schema.other_properties != nullptr || schema.property_names != nullptr ||
                          !schema.dependencies.empty() || schema.property_count.is_bounded();
    budget_.spend(shape_.size_bytes() / 4 + 4 * schema.required.size());
    for (const std::string_view name : schema.required) {
      if (!shape_.required.contains(name)) add_way([&](Shape& way) { way.forbidden.insert(name); });
    }
    if (schema.property_count.least > 0) add_count_ways({.least = schema.property_count.least});
    if (schema.property_count.most == 0) add_count_ways({.most = 0});
    for (const std::string_view name : shape_.declared_keys()) {
      if (shape_.forbidden.contains(name)) continue;
      for (const Schema* each : schema.of_property(name, Reading::kSurely, budget_)) {
        Demands demands = shape_.of_property(name, budget_);
        if (std::ranges::count(demands, Demand{each}) > 0) continue;
        add_demand(demands, {each, true});
        if (finder_.is_impossible(demands)) continue;
        add_way([&](Shape& way) {
          way.require(name);
          way.on_properties.emplace_back(name, Demand{each, true});
        });
      }
    }
  }

  ShapeFinder& finder_;
  Budget& budget_;
  Shape& shape_;
  Search& search_;
  Shapes ways_;
};

Shapes ShapeFinder::without(Shape shape, const Schema& schema, Search& search) {
  return is_constant(shape) ? Shapes{std::move(shape)}
                            : Exclusion(*this, shape, search).run(schema);
}

}  // namespace thimble::tools
