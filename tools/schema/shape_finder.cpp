#include "tools/schema/shape_finder.hpp"

#include "tools/schema/validity.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kMostIndirections = 64;
// Past this, a property is taken to be possible without a look. It bounds the stack.
constexpr int kDeepestLook = 48;
constexpr size_t kMostShapes = 1024;
constexpr size_t kMostPlainShapes = 16;

Shapes one_of_each_type() {
  Shapes shapes;
  for (const Types types :
       {kObjectType, kArrayType, kStringType, kNumberTypes, kBooleanType, kNullType}) {
    shapes.emplace_back().types = types;
  }
  return shapes;
}

// With no `type`, a schema yields the types that its keywords are about.
bool is_intended(const Shape& shape) {
  return shape.is_typed || shape.hinted_types == 0 || (shape.types & shape.hinted_types) != 0;
}

}  // namespace

bool ShapeFinder::is_constant(const Shape& shape) {
  return shape.listed != nullptr || (shape.types & (kBooleanType | kNullType)) != 0;
}

const Outcomes& ShapeFinder::outcomes(const Demands& demands) {
  const Outcomes& exact = exact_outcomes(demands);
  const bool is_in_doubt = exact.doubt.schema != nullptr;
  if (!exact.is_empty() || (!is_in_doubt && rigour_ < Rigour::kSatisfiable)) return exact;
  if (rigour_ == Rigour::kStrict) {
    exact.doubt.refuse(exact.doubt.keyword == "oneOf"
                           ? "leaves no value that surely matches just one of its schemas"
                           : "leaves no value that surely satisfies it");
  }
  const auto [known, is_new] = loosened_.try_emplace(demands);
  Outcomes& loose = known->second;
  if (is_new) loose = find(demands, false);
  if (!is_new || !loose.is_empty() || rigour_ < Rigour::kSatisfiable) return loose;
  Schema& typed = stand_ins_.emplace_back();
  for (const auto& [schema, must_fail] : demands) {
    if (must_fail || !schema->types) continue;
    if (schema->types == 0) return loose;
    typed.types = schema->types;
  }
  return loose = find({{&typed}}, false);
}

const Outcomes& ShapeFinder::exact_outcomes(const Demands& demands) {
  std::optional<Outcomes>& known = exact_[demands];
  try {
    if (!known) known = find(demands, rigour_ < Rigour::kPlain);
  } catch (TooLarge& failure) {
    if (!demands.empty()) failure.place = demands[0].schema->view.place();
    throw;
  }
  return *known;
}

Outcomes ShapeFinder::find(const Demands& demands, bool excludes) {
  budget_.spend(256 + 32 * demands.size());
  Search search{excludes};
  Shapes shapes = one_of_each_type();
  for (const auto& [schema, must_fail] : demands) {
    if (!must_fail) shapes = with(std::move(shapes), schema, search);
    if (!must_fail) continue;
    for (Shape& shape : shapes) shape.deferred.push_back({schema, {}, {}});
  }
  std::erase_if(shapes, [](const Shape& shape) { return !is_intended(shape); });
  Outcomes found;
  std::set<std::string> seen;
  for (Shape& shape : settle(std::move(shapes), search)) {
    if (is_constant(shape)) {
      add_constants(shape, demands, excludes, seen, found);
    } else if (!is_impossible(shape)) {
      budget_.spend(shape.size_bytes());
      found.shapes.push_back(std::move(shape));
    }
  }
  found.doubt = search.doubt;
  return found;
}

void ShapeFinder::add_constants(const Shape& shape, const Demands& demands, bool excludes,
                                std::set<std::string>& seen, Outcomes& outcomes) {
  static const std::array<json::value, 3> words = {true, false, nullptr};
  static const Schema::Listed unlisted{{words.data(), &words[1], &words[2]}, {}};
  for (const json::value* value : (shape.listed == nullptr ? unlisted : *shape.listed).values) {
    budget_.spend(1);
    if ((type_of(*value) & shape.types) == 0) continue;
    const std::string identity = identity_of(*value);
    budget_.spend(32 + identity.size());
    if (!seen.insert(identity).second) continue;
    const auto is_met = [&](const Demand& demand) {
      if (demand.must_fail) return !is_valid(*value, demand.schema, Reading::kPossibly, budget_);
      return is_valid(*value, demand.schema, Reading::kSurely, budget_);
    };
    const bool is_loosened = !excludes && rigour_ < Rigour::kPlain;
    if (is_loosened || std::ranges::all_of(demands, is_met)) outcomes.constants.push_back(value);
  }
}

const SharedLanguage& ShapeFinder::spellings(const Shape& number) {
  NumberRules rules = number.numbers;
  rules.is_whole = number.types == kIntegerType;
  if (number.types == kFractionType) rules.non_factors.push_back({1, 0});
  SharedLanguage& known = spellings_[rules];
  if (!known) known = number_language(rules, budget_);
  return known;
}

// This and the next may miss that something is impossible, which the automaton then finds.
bool ShapeFinder::is_impossible(const Demands& demands) {
  const auto [known, is_new] = exact_.try_emplace(demands);
  if (known->second) return known->second->is_empty();
  if (depth_ > kDeepestLook || std::ranges::count(looking_at_, &known->first) > 0) return false;
  looking_at_.push_back(&known->first);
  ++depth_;
  const bool is_empty = exact_outcomes(demands).is_empty();
  --depth_;
  looking_at_.pop_back();
  return is_empty;
}

bool ShapeFinder::is_impossible(const Shape& shape) {
  if (is_constant(shape)) return false;
  if (shape.types == kStringType) return !has_text(*shape.language, shape.count, budget_);
  if ((shape.types & kNumberTypes) != 0) return spellings(shape)->is_empty();
  if (shape.count.is_empty() || shape.required.size() > shape.count.most) return true;
  for (const auto& [index, demand] : shape.on_items) {
    if (is_impossible(shape.of_item(index))) return true;
  }
  return std::ranges::any_of(shape.required, [&](std::string_view name) {
    if (shape.forbidden.contains(name)) return true;
    if (rigour_ >= Rigour::kSatisfiable) return false;
    // Only schemas that meet can rule an alternative out. A lone one is judged in its own turn.
    const Demands demands = shape.of_property(name, budget_);
    const bool is_closed = demands.size() == 1 && demands[0].schema->types == 0;
    return (demands.size() > 1 || is_closed) && is_impossible(demands);
  });
}

Shape ShapeFinder::copy(const Shape& shape) {
  budget_.spend(shape.size_bytes() / 4);
  return shape;
}

void ShapeFinder::append(Shapes& to, Shapes more) {
  for (Shape& shape : more) {
    budget_.spend(shape.size_bytes());
    to.push_back(std::move(shape));
  }
}

Shapes ShapeFinder::with(const Shape& shape, const Schema* schema, Search& search) {
  if (schema != nullptr && (schema->types.value_or(kAllTypes) & shape.types) == 0) return {};
  return with(Shapes{copy(shape)}, schema, search);
}

Shapes ShapeFinder::with(Shapes shapes, const Schema* schema, Search& search) {
  if (schema == nullptr || shapes.empty()) return shapes;
  if (std::ranges::count(search.path, schema) > 0 || search.path.size() > kMostIndirections) {
    if (rigour_ != Rigour::kStrict) return shapes;
    schema->view.refuse(
        R"(refers to itself through "$ref" with no object or array between, or through too many others)");
  }
  search.path.push_back(schema);
  ++depth_;
  Shapes merged;
  for (Shape& shape : shapes) {
    if (merge(shape, *schema)) merged.push_back(std::move(shape));
  }
  for (const Schema* each : schema->all_of) merged = with(std::move(merged), each, search);
  if (schema->any_of) merged = with_choice(std::move(merged), {schema, "anyOf"}, search);
  if (schema->one_of) merged = with_choice(std::move(merged), {schema, "oneOf"}, search);
  if (schema->condition != nullptr) merged = with_choice(std::move(merged), {schema, "if"}, search);
  --depth_;
  search.path.pop_back();
  return merged;
}

// Adds the schema's own keywords. False if its types rule the shape out.
bool ShapeFinder::merge(Shape& shape, const Schema& schema) {
  budget_.spend(16 + shape.parts.size() / 4);
  shape.types &= schema.types.value_or(kAllTypes);
  if (shape.types == 0) return false;
  shape.is_typed |= schema.types || schema.listed;
  shape.hinted_types |= schema.hinted_types;
  if (schema.listed) {
    budget_.spend(schema.listed->values.size());
    const auto fits = [&](const json::value* value) {
      return (type_of(*value) & shape.types) != 0;
    };
    if (std::ranges::none_of(schema.listed->values, fits)) return false;
    if (shape.listed == nullptr || schema.listed->values.size() < shape.listed->values.size()) {
      shape.listed = &*schema.listed;
    }
  }
  if (is_constant(shape)) return true;
  if (schema.negated != nullptr) shape.deferred.push_back({schema.negated, {}, {&schema, "not"}});
  if (shape.types == kStringType) {
    shape.count.narrow(schema.length);
    for (const Pattern* pattern : schema.patterns) {
      shape.count.narrow(pattern->length());
      shape.language = intersection(shape.language, pattern->language(), budget_);
    }
  } else if ((shape.types & kNumberTypes) != 0) {
    shape.numbers.range.narrow(schema.range);
    if (schema.factor) shape.numbers.factors.push_back(*schema.factor);
  } else {
    const bool is_new = std::ranges::count(shape.parts, &schema) == 0;
    if (is_new && (schema.hinted_types & shape.types) != 0) shape.parts.push_back(&schema);
    shape.count.narrow(shape.types == kArrayType ? schema.item_count : schema.property_count);
  }
  if (shape.types != kObjectType) return true;
  budget_.spend(16 * (schema.required.size() + schema.dependencies.size()));
  for (const std::string_view name : schema.required) shape.require(name);
  for (const auto& [name, needs] : schema.dependencies) shape.deferred.push_back({needs, name, {}});
  return true;
}

// The branches of an anyOf, a oneOf or an if, for one shape.
Shapes ShapeFinder::branches(const Shape& shape, const Culprit& choice, Search& search) {
  const Schema& schema = *choice.schema;
  Shapes all;
  if (choice.keyword == "if") {
    all = with(with(shape, schema.condition, search), schema.if_met, search);
    // A condition says nothing of what type is meant.
    for (Shape& met : all) {
      met.hinted_types = shape.hinted_types;
      met.is_typed = shape.is_typed;
    }
    Shape not_met = copy(shape);
    not_met.deferred.push_back({schema.condition, {}, choice});
    append(all, with(not_met, schema.if_not_met, search));
    return all;
  }
  const bool is_exclusive = choice.keyword == "oneOf";
  const auto& listed = is_exclusive ? schema.one_of : schema.any_of;
  if (!listed) return all;
  const std::vector<const Schema*>& options = *listed;
  for (const Schema* const& option : options) {
    budget_.spend(1);
    Shapes branch = with(shape, option, search);
    for (Shape& each : branch) {
      if (is_constant(each)) continue;
      if (schema.discriminator && each.may_have(*schema.discriminator))
        each.require(*schema.discriminator);
      for (size_t i = 0; is_exclusive && i < options.size(); ++i) {
        if (&options[i] != &option) each.deferred.push_back({options[i], {}, choice});
      }
    }
    append(all, std::move(branch));
  }
  return all;
}

Shapes ShapeFinder::with_choice(Shapes shapes, const Culprit& choice, Search& search) {
  const size_t most = rigour_ < Rigour::kPlain ? kMostShapes : kMostPlainShapes;
  Shapes all;
  size_t count = 0;
  for (const Shape& shape : shapes) {
    for (Shape& branch : branches(shape, choice, search)) {
      if (branch.types == kObjectType && is_impossible(branch)) continue;
      if (!is_constant(branch)) ++count;
      all.push_back(std::move(branch));
    }
    if (count <= most) continue;
    if (rigour_ != Rigour::kStrict) return shapes;
    choice.refuse(join("makes more than ", most, " alternatives for one value"));
  }
  return all;
}

// Works off what was deferred. Constants are validated instead.
Shapes ShapeFinder::settle(Shapes shapes, Search& search) {
  Shapes settled;
  std::ranges::reverse(shapes);
  while (!shapes.empty()) {
    Shape shape = std::move(shapes.back());
    shapes.pop_back();
    if (shape.deferred.empty() || is_constant(shape)) {
      settled.push_back(std::move(shape));
      continue;
    }
    budget_.spend(16 + shape.deferred.size() / 8);
    // Dependencies go first, as they may declare keys.
    auto chosen =
        std::ranges::find_if(shape.deferred, [](const auto& each) { return each.key.has_value(); });
    if (chosen == shape.deferred.end()) --chosen;
    const Shape::Deferred next = *chosen;
    shape.deferred.erase(chosen);
    Shapes results;
    if (next.key) {
      results = with_dependency(std::move(shape), *next.key, next.schema, search);
    } else if (!search.excludes) {
      results.push_back(std::move(shape));
    } else {
      search.has_missed = false;
      results = without(std::move(shape), *next.schema, search);
      const bool is_doubtful = search.has_missed || next.culprit.keyword == "oneOf";
      if (results.empty() && is_doubtful && next.culprit.schema != nullptr)
        search.doubt = next.culprit;
    }
    shapes.insert(shapes.end(), std::move_iterator(results.rbegin()),
                  std::move_iterator(results.rend()));
  }
  return settled;
}

Shapes ShapeFinder::with_dependency(Shape shape, std::string_view key, const Schema* needs,
                                    Search& search) {
  Shapes both;
  if (shape.may_have(key)) {
    Shape present = copy(shape);
    present.require(key);
    append(both, with(present, needs, search));
    std::erase_if(both, [&](const Shape& each) { return is_impossible(each); });
  }
  if (shape.required.contains(key)) return both;
  shape.forbidden.insert(key);
  both.push_back(std::move(shape));
  return both;
}

}  // namespace thimble::tools
