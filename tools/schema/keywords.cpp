#include "tools/schema/keywords.hpp"

#include <cmath>

#include "runtime/constraint/table.hpp"
#include "tools/schema/formats.hpp"
#include "tools/schema/references.hpp"

namespace thimble::tools {
namespace {

constexpr int kNewestDraft = 2020;

struct Keyword {
  Types about = 0;  // the type of value that it applies to, unless it applies to all
  Rigour last_rigour = Rigour::kPlain;
  int first_draft = 3;
};

// Null if it validates nothing. `then`, `else` and `additionalItems` are read with the keywords
// that they depend on.
const Keyword* find_keyword(std::string_view name) {
  constexpr Rigour kCostly = Rigour::kSatisfiable;
  static const std::map<std::string_view, Keyword> keywords = {
      {"type", {0, Rigour::kOutline}},
      {"enum", {}},
      {"const", {.first_draft = 6}},
      {"$ref", {}},
      {"allOf", {}},
      {"anyOf", {}},
      {"oneOf", {}},
      {"discriminator", {}},
      {"not", {0, kCostly}},
      {"if", {0, kCostly, 7}},
      {"minimum", {kNumberTypes}},
      {"maximum", {kNumberTypes}},
      {"exclusiveMinimum", {kNumberTypes}},
      {"exclusiveMaximum", {kNumberTypes}},
      {"multipleOf", {kNumberTypes, kCostly}},
      {"minLength", {kStringType}},
      {"maxLength", {kStringType}},
      {"pattern", {kStringType, kCostly}},
      {"format", {kStringType, kCostly}},
      {"items", {kArrayType}},
      {"prefixItems", {kArrayType, Rigour::kPlain, kNewestDraft}},
      {"minItems", {kArrayType}},
      {"maxItems", {kArrayType}},
      {"uniqueItems", {kArrayType, kCostly}},
      {"properties", {kObjectType}},
      {"required", {kObjectType}},
      {"additionalProperties", {kObjectType}},
      {"patternProperties", {kObjectType, kCostly}},
      {"propertyNames", {kObjectType, kCostly, 6}},
      {"minProperties", {kObjectType, kCostly}},
      {"maxProperties", {kObjectType, kCostly}},
      {"dependencies", {kObjectType, kCostly}},
      {"dependentRequired", {kObjectType, kCostly, kNewestDraft}},
      {"dependentSchemas", {kObjectType, kCostly, kNewestDraft}}};
  const auto found = keywords.find(name);
  return found == keywords.end() ? nullptr : &found->second;
}

bool is_unsupported(std::string_view name, const json::value& argument, int draft) {
  if (name == "unevaluatedItems" || name == "unevaluatedProperties") return argument != true;
  if (name == "extends" || name == "disallow" || name == "divisibleBy") return draft == 3;
  return name == "contains" || name == "$dynamicRef" || name == "$recursiveRef";
}

// Whether it says nothing of the type that its keyword is about.
bool is_idle(std::string_view name, const json::value& argument) {
  if (name == "format")
    return !argument.is_string() || find_format(argument.get_string()) == nullptr;
  if (name == "required") return argument.is_bool();  // It is read with the parent's properties.
  return argument.is_null() && name != "const";
}

int draft_of(const json::value& root) {
  const json::value* uri = root.is_object() ? root.get_object().if_contains("$schema") : nullptr;
  if (uri == nullptr || !uri->is_string()) return kNewestDraft;
  for (const int draft : {3, 4, 6, 7}) {
    if (uri->get_string().find(join("draft-0", draft)) != json::string::npos) return draft;
  }
  return kNewestDraft;
}

Types read_types(const JsonView& stated) {
  static const std::map<std::string_view, Types> named = {
      {"object", kObjectType},  {"array", kArrayType},     {"string", kStringType},
      {"number", kNumberTypes}, {"integer", kIntegerType}, {"boolean", kBooleanType},
      {"null", kNullType}};
  Types types = 0;
  for (const JsonView& name : stated.is_array() ? stated.items() : std::vector{stated}) {
    const auto found = named.find(name.string());
    if (found == named.end()) name.refuse("is not one of JSON Schema's types");
    types |= found->second;
  }
  return types;
}

// Counts beyond 32 bits are written to mean no limit.
uint32_t read_count(const JsonView& count) {
  const bool is_huge = count.number() >= CountRange::kUnbounded;
  return is_huge ? CountRange::kUnbounded : static_cast<uint32_t>(count.count());
}

bool is_true(const JsonView& view) { return view.present() && *view.get() == true; }

void read_number_keyword(std::string_view name, const JsonView& argument, Schema& schema) {
  if (name == "multipleOf") {
    if (argument.number() <= 0) argument.refuse("must be above 0");
    const Decimal factor = Decimal::of(argument.number());
    if (factor.digits > kMostFactorDigits) {
      argument.refuse(join("is not supported above ", kMostFactorDigits, " times a power of ten"));
    }
    schema.factor = factor;
    return;
  }
  // In draft 4, an exclusive bound is a flag beside the other keyword.
  bool is_exclusive = name.starts_with("exclusive");
  if (is_exclusive && argument.get()->is_bool()) return;
  const bool is_lower = name.ends_with("inimum");
  is_exclusive |= is_true(schema.view[is_lower ? "exclusiveMinimum" : "exclusiveMaximum"]);
  const double inwards = is_lower ? NumberRange::kUnbounded : -NumberRange::kUnbounded;
  const double bound =
      is_exclusive ? std::nextafter(argument.number(), inwards) : argument.number();
  schema.range.narrow(is_lower ? NumberRange{.least = bound} : NumberRange{.most = bound});
}

}  // namespace

class SchemaGraph::Reader {
 public:
  Reader(SchemaGraph& graph, const JsonView& root, Rigour rigour, Budget& budget)
      : graph_(graph),
        rigour_(rigour),
        budget_(budget),
        draft_(draft_of(*root.get())),
        references_(root, draft_ <= 4 ? "id" : "$id", budget) {
    schema_at(root);
    // A schema waits its turn, so that references can form cycles.
    for (; !waiting_.empty(); waiting_.pop_front()) read(*waiting_.front());
  }

 private:
  Schema& add_schema(const JsonView& view) {
    budget_.spend(sizeof(Schema) + 64 + view.place().size());
    Schema& schema = graph_.schemas_.emplace_back();
    schema.view = view;
    return schema;
  }

  const Schema* schema_at(const JsonView& view) {
    if (view.get() == nullptr) return nullptr;
    const auto [known, is_new] = known_.try_emplace(view.get());
    if (is_new) waiting_.push_back(known->second = &add_schema(view));
    return known->second;
  }

  void read(Schema& schema) {
    const json::value& value = *schema.view.get();
    if (value == false) schema.types = 0;
    if (!value.is_object()) {
      if (value.is_bool() || rigour_ != Rigour::kStrict) return;
      schema.view.refuse("must be a schema: an object, true or false");
    }
    bool has_newer_keywords = false;
    for (const auto& member : value.get_object()) {
      if (rigour_ == Rigour::kStrict && is_unsupported(member.key(), member.value(), draft_)) {
        schema.view[member.key()].refuse("is not supported");
      }
      const Keyword* keyword = find_keyword(member.key());
      has_newer_keywords |= keyword != nullptr && keyword->first_draft > draft_;
      read_keyword(member.key(), schema);
    }
    const bool has_hidden_keywords = draft_ <= 7 && value.get_object().contains("$ref");
    // Unless it is strict, what the author meant counts for more than the draft that is named.
    if (rigour_ != Rigour::kStrict || (!has_newer_keywords && !has_hidden_keywords)) return;
    Schema& drafted = add_schema(schema.view);
    for (const auto& member : value.get_object()) {
      const Keyword* keyword = find_keyword(member.key());
      if (keyword == nullptr || keyword->first_draft > draft_) continue;
      if (!has_hidden_keywords || member.key() == "$ref") read_keyword(member.key(), drafted);
    }
    schema.as_drafted = &drafted;
  }

  void read_keyword(std::string_view name, Schema& schema) {
    const Keyword* keyword = find_keyword(name);
    if (keyword == nullptr || is_idle(name, schema.view.get()->get_object().at(name))) return;
    const bool is_in_outline = &schema == &graph_.root() && keyword->about == kObjectType;
    const Rigour rigour = is_in_outline ? std::min(rigour_, Rigour::kPlain) : rigour_;
    if (rigour > keyword->last_rigour) return;
    const JsonView argument = schema.view[name];
    // A view of each member will have its own copy of the place.
    const json::value& value = *argument.get();
    size_t members = value.is_array() ? value.get_array().size() : 1;
    if (value.is_object()) members = value.get_object().size();
    budget_.spend((1 + members) * (128 + argument.place().size()));
    try {
      switch (keyword->about) {
        case kNumberTypes: read_number_keyword(name, argument, schema); break;
        case kStringType: read_string_keyword(name, argument, schema); break;
        case kArrayType: read_array_keyword(name, argument, schema); break;
        case kObjectType: read_object_keyword(name, argument, schema); break;
        default: read_general_keyword(name, argument, schema);
      }
      schema.hinted_types |= keyword->about;
    } catch (const Failure&) {
      if (rigour_ == Rigour::kStrict || budget_.is_spent()) throw;
    }
  }

  void read_general_keyword(std::string_view name, const JsonView& argument, Schema& schema) {
    if (name == "type") schema.types = read_types(argument);
    if (name == "const") read_values(argument, {argument.get(), 1}, schema);
    if (name == "enum") {
      if (!argument.is_array()) argument.refuse("must be a list");
      const json::array& values = argument.get()->get_array();
      if (!values.empty() || rigour_ < Rigour::kSatisfiable) read_values(argument, values, schema);
    }
    if (name == "$ref") schema.all_of.push_back(schema_at(references_.resolve(argument)));
    if (name == "allOf") std::ranges::copy(schemas_in(argument), std::back_inserter(schema.all_of));
    if (name == "anyOf") schema.any_of = schemas_in(argument);
    if (name == "oneOf") schema.one_of = schemas_in(argument);
    if (name == "not") schema.negated = schema_at(argument);
    if (name == "if") {
      schema.if_met = schema_at(schema.view["then"]);
      schema.if_not_met = schema_at(schema.view["else"]);
      const bool matters = schema.if_met != nullptr || schema.if_not_met != nullptr;
      if (matters) schema.condition = schema_at(argument);
    }
    // OpenAPI's keyword validates nothing, but whoever reads the reply goes by the key it names.
    if (name == "discriminator" && argument.get()->is_object() &&
        argument["propertyName"].is_string()) {
      schema.discriminator = argument["propertyName"].string();
    }
  }

  void read_string_keyword(std::string_view name, const JsonView& argument, Schema& schema) {
    if (name == "minLength") schema.length.least = read_count(argument);
    if (name == "maxLength") schema.length.most = read_count(argument);
    if (name == "pattern") schema.patterns.push_back(pattern_at(argument.string(), argument));
    if (name == "format") {
      const Format& format = *find_format(argument.string());
      schema.patterns.push_back(
          &graph_.formats_.try_emplace(&format, format, budget_).first->second);
    }
  }

  void read_array_keyword(std::string_view name, const JsonView& argument, Schema& schema) {
    if (name == "prefixItems") schema.first_items = schemas_in(argument);
    if (name == "items") {
      if (argument.is_array()) schema.first_items = schemas_in(argument);
      schema.other_items =
          schema_at(argument.is_array() ? schema.view["additionalItems"] : argument);
    }
    if (name == "minItems")
      schema.item_count.least = static_cast<uint32_t>(argument.count(core::kMostCommas));
    if (name == "maxItems") schema.item_count.most = read_count(argument);
    if (name == "uniqueItems") schema.has_unique_items = argument.flag(false);
  }

  void read_object_keyword(std::string_view name, const JsonView& argument, Schema& schema) {
    if (name == "properties") read_properties(argument, schema);
    if (name == "required")
      std::ranges::copy(names_in(argument), std::back_inserter(schema.required));
    if (name == "additionalProperties") schema.other_properties = schema_at(argument);
    if (name == "patternProperties") {
      for (const auto& [regex, value] : argument.members()) {
        const Pattern* pattern = pattern_at(regex, value);
        schema.pattern_properties.emplace_back(pattern, schema_at(value));
      }
    }
    if (name == "propertyNames") schema.property_names = schema_at(argument);
    if (name == "minProperties") schema.property_count.least = read_count(argument);
    if (name == "maxProperties") schema.property_count.most = read_count(argument);
    if (name.starts_with("dependen")) read_dependencies(argument, schema);
  }

  std::vector<const Schema*> schemas_in(const JsonView& list) {
    if (!list.is_array()) list.refuse("must be a list");
    std::vector<const Schema*> schemas;
    for (const JsonView& item : list.items()) schemas.push_back(schema_at(item));
    return schemas;
  }

  static std::vector<std::string_view> names_in(const JsonView& list) {
    std::vector<std::string_view> names;
    for (const JsonView& name : list.items()) names.push_back(name.string());
    return names;
  }

  const Pattern* pattern_at(std::string_view regex, const JsonView& view) {
    try {
      Budget part = Budget::part_of(budget_);
      return &graph_.patterns_.try_emplace(regex, regex, part).first->second;
    } catch (const Failure& failure) {
      if (budget_.is_spent()) throw;
      view.refuse(failure.what());
    }
  }

  void read_values(const JsonView& source, std::span<const json::value> values, Schema& schema) {
    Schema::Listed listed;
    for (const json::value& value : values) {
      std::string identity;
      try {
        identity = identity_of(value);
      } catch (const Failure& failure) {
        source.refuse(failure.what());
      }
      budget_.spend(96 + identity.size());
      if (schema.listed && !schema.listed->identities.contains(identity)) continue;
      listed.identities.insert(std::move(identity));
      listed.values.push_back(&value);
    }
    schema.listed = std::move(listed);
  }

  void read_properties(const JsonView& properties, Schema& schema) {
    schema.property_order.emplace();
    for (const auto& [name, property] : properties.members()) {
      schema.property_order->push_back(name);
      schema.properties[name] = schema_at(property);
      // This is where draft 3 says it.
      if (property.get()->is_object() && is_true(property["required"]))
        schema.required.push_back(name);
    }
  }

  void read_dependencies(const JsonView& dependencies, Schema& schema) {
    for (const auto& [name, needs] : dependencies.members()) {
      if (!needs.is_array()) {
        schema.dependencies.emplace_back(name, schema_at(needs));
        continue;
      }
      budget_.spend(needs.get()->get_array().size() * (128 + needs.place().size()));
      Schema& listed = add_schema(needs);
      listed.required = names_in(needs);
      schema.dependencies.emplace_back(name, &listed);
    }
  }

  SchemaGraph& graph_;
  Rigour rigour_;
  Budget& budget_;
  int draft_;
  References references_;
  std::map<const json::value*, Schema*> known_;
  std::deque<Schema*> waiting_;
};

SchemaGraph::SchemaGraph(const JsonView& root, Rigour rigour, Budget& budget) {
  const Reader reader(*this, root, rigour, budget);
}

}  // namespace thimble::tools
