#include "tools/schema/schema.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>
#include <set>

#include "tools/schema/json_syntax.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/url.hpp"

namespace thimble::tools {
namespace {

using Node = Automaton::Node;
using Names = std::set<std::string_view>;

constexpr int kMaxIndirections = 32;

// The first seven are JSON Schema's types.
enum class Role : uint8_t {
  kObject,
  kArray,
  kString,
  kNumber,
  kInteger,
  kBoolean,
  kNull,
  kAnnotation,
  kType,
  kValues,  // may have a `type` beside it
  kAlone,   // may have only annotations beside it
};
constexpr std::array<std::string_view, 7> kTypeNames = {"object",  "array",   "string", "number",
                                                        "integer", "boolean", "null"};
using Types = std::set<Role>;

std::optional<Role> role_of(std::string_view keyword) {
  static const std::vector<std::pair<Role, Names>> keywords = {
      {Role::kObject, {"properties", "required", "additionalProperties"}},
      {Role::kArray, {"items", "prefixItems", "minItems", "maxItems"}},
      {Role::kString, {"minLength", "maxLength"}},
      {Role::kNumber, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}},
      {Role::kAnnotation,
       {"$schema", "$id", "$comment", "$defs", "definitions", "title", "description", "default",
        "examples", "deprecated", "readOnly", "writeOnly"}},
      {Role::kType, {"type"}},
      {Role::kValues, {"enum", "const"}},
      {Role::kAlone, {"$ref", "anyOf", "allOf"}}};
  for (const auto& [role, names] : keywords) {
    if (names.contains(keyword)) return role;
  }
  return std::nullopt;
}

// Without `type`, those that its keywords are about, or else all.
Types types_of(const JsonView& schema) {
  Types types;
  const JsonView stated = schema["type"];
  if (stated.get() != nullptr) {
    for (const JsonView& name : stated.is_array() ? stated.items() : std::vector{stated}) {
      const auto found = std::ranges::find(kTypeNames, name.string());
      if (found == kTypeNames.end()) name.refuse("is not one of JSON Schema's types");
      types.insert(static_cast<Role>(found - kTypeNames.begin()));
    }
    return types;
  }
  for (const auto& member : schema.get()->get_object()) {
    const Role role = role_of(member.key()).value_or(Role::kAnnotation);
    if (role < Role::kAnnotation) types.insert(role);
  }
  if (!types.empty()) return types;
  return {Role::kObject, Role::kArray, Role::kString, Role::kNumber, Role::kBoolean, Role::kNull};
}

bool is_among(const json::value& value, const Types& types) {
  if (value.is_number()) {
    const auto number = value.to_number<double>();
    return types.contains(Role::kNumber) ||
           (types.contains(Role::kInteger) && number == std::floor(number));
  }
  if (value.is_object()) return types.contains(Role::kObject);
  if (value.is_array()) return types.contains(Role::kArray);
  if (value.is_string()) return types.contains(Role::kString);
  return types.contains(value.is_bool() ? Role::kBoolean : Role::kNull);
}

CountRange count_range(const JsonView& least, const JsonView& most) {
  return {least.count_or(0), most.present() ? std::optional(most.count_or(0)) : std::nullopt};
}

NumberRange number_range(const JsonView& schema, bool whole) {
  const NumberRange all;
  const auto inwards = [&](const char* keyword, double unbounded) {
    const JsonView bound = schema[keyword];
    return bound.present() ? std::nextafter(bound.number(), -unbounded) : unbounded;
  };
  return {std::max(schema["minimum"].number_or(all.least), inwards("exclusiveMinimum", all.least)),
          std::min(schema["maximum"].number_or(all.most), inwards("exclusiveMaximum", all.most)),
          whole};
}

class Compiler {
 public:
  Compiler(Automaton& automaton, JsonView root) : a_(automaton), root_(std::move(root)) {}

  Node run(Node next) {
    const Node start = value(root_, next);
    // Containers wait their turn, so that a schema can refer to itself through one.
    for (; !waiting_.empty(); waiting_.pop_front()) {
      const Container& container = waiting_.front();
      const Node empty = a_.close(container.type == Role::kObject ? '}' : ']', container.rule);
      const Node end = add_gap(a_, empty);
      a_.link(container.rule, container.type == Role::kObject
                                  ? object_body(container.schema, empty, end)
                                  : array_body(container.schema, empty, end));
    }
    return start;
  }

 private:
  struct Container {
    JsonView schema;
    Role type;
    Node rule;
  };

  // A view of a member has its own copy of the place, which a long name can make costly.
  void spend_on(const JsonView& view, size_t members) {
    a_.spend((1 + members) * (1 + view.place().size() / 64));
  }

  std::vector<JsonView> items_of(const JsonView& list) {
    if (list.is_array()) spend_on(list, list.get()->get_array().size());
    return list.items();
  }

  // Returns the keyword that takes the place of all others, if there is one.
  std::string_view check_keywords(const JsonView& schema) {
    if (!schema.get()->is_object()) schema.refuse("must be a schema: an object, true or false");
    const json::object& members = schema.get()->get_object();
    spend_on(schema, members.size() + 8);
    std::string_view chief;
    for (const auto& member : members) {
      const auto role = role_of(member.key());
      if (!role)
        schema.refuse(join("has the keyword \"", member.key(), "\", which is not supported"));
      if (role >= Role::kValues) chief = member.key();
    }
    if (const JsonView type = schema["type"];
        type.is_array() && type.get()->get_array().size() > kTypeNames.size()) {
      type.refuse("names a type more than once");
    }
    if (members.contains("$id") && schema.get() != root_.get()) {
      schema.refuse(R"(has the keyword "$id", which is supported only at the root)");
    }
    if (chief.empty()) return chief;
    for (const auto& member : members) {
      const auto role = role_of(member.key());
      if (std::string_view(member.key()) == chief || role == Role::kAnnotation) continue;
      if (role == Role::kType && role_of(chief) == Role::kValues) continue;
      schema.refuse(
          join("has \"", member.key(), "\" beside \"", chief, "\", which is not supported"));
    }
    return chief;
  }

  // A schema that is absent allows anything.
  Node value(const JsonView& schema, Node next, int indirections = 0) {
    if (schema.get() == nullptr || *schema.get() == true) return value(any_, next);
    const Node start = a_.node();
    if (*schema.get() == false) return start;
    if (indirections > kMaxIndirections) {
      schema.refuse(R"(refers to itself through "$ref" with no object or array between)");
    }
    const std::string_view chief = check_keywords(schema);
    if (chief.empty()) {
      for (const Role type : types_of(schema)) a_.link(start, typed(schema, type, next));
      return start;
    }
    const JsonView argument = schema[chief];
    if (chief == "$ref") return value(resolve(argument), next, indirections + 1);
    if (chief != "const" && !argument.is_array()) argument.refuse("must be a list");
    const std::vector options = chief == "const" ? std::vector{argument} : items_of(argument);
    if (chief == "allOf" && options.size() != 1) {
      argument.refuse("is supported only with exactly one schema");
    }
    if (role_of(chief) == Role::kAlone) {
      for (const JsonView& each : options) a_.link(start, value(each, next, indirections + 1));
      return start;
    }
    const Types types = types_of(schema);
    for (const JsonView& each : options) {
      if (is_among(*each.get(), types)) a_.link(start, constant(*each.get(), argument, next));
    }
    return start;
  }

  JsonView resolve(const JsonView& reference) {
    const std::string_view target = reference.string();
    a_.spend(target.size());
    if (!target.starts_with('#')) reference.refuse("must point into this schema, as #/$defs/name");
    boost::system::error_code error;
    const json::value* found = root_.get()->find_pointer(percent_decoded(target.substr(1)), error);
    if (found == nullptr) reference.refuse(join("points to ", target, ", which is not there"));
    return {found, join(root_.place(), ' ', target)};
  }

  Node typed(const JsonView& schema, Role type, Node next) {
    switch (type) {
      case Role::kString:
        return add_string(a_, count_range(schema["minLength"], schema["maxLength"]), next);
      case Role::kNumber:
      case Role::kInteger:
        return add_number(a_, number_range(schema, type == Role::kInteger), next);
      case Role::kBoolean: {
        const Node yes = a_.text("true", next);
        return a_.either(yes, a_.text("false", next));
      }
      case Role::kNull: return a_.text("null", next);
      default: break;
    }
    const auto [rule, is_new] = rules_.try_emplace({schema.get(), type});
    if (is_new) waiting_.push_back({schema, type, rule->second = a_.node()});
    return a_.open(type == Role::kObject ? '{' : '[', rule->second, next);
  }

  Node key(std::string_view name, Node next) {
    return a_.text(json_text(json::string(name)), colon(next));
  }

  Node colon(Node next) { return a_.text(":", a_.either(next, a_.text(" ", next))); }
  Node comma(Node next) { return a_.text(",", add_gap(a_, next)); }

  // A container's brackets are those of a rule here too, as it may share them with an alternative.
  Node constant(const json::value& given, const JsonView& source, Node next) {
    if (given.is_double() && !std::isfinite(given.get_double())) {
      source.refuse("has a number that is too large");
    }
    if (!given.is_structured()) return a_.text(json_text(given), next);
    const Node rule = a_.node();
    Node rest = a_.close(given.is_object() ? '}' : ']', rule);
    const size_t size = given.is_object() ? given.get_object().size() : given.get_array().size();
    if (size > 0) rest = add_gap(a_, rest);
    for (size_t i = size; i-- > 0;) {
      if (given.is_object()) {
        const auto& member = given.get_object().begin()[i];
        rest = key(member.key(), constant(member.value(), source, rest));
      } else {
        rest = constant(given.get_array()[i], source, rest);
      }
      rest = i > 0 ? comma(rest) : add_gap(a_, rest);
    }
    a_.link(rule, rest);
    return a_.open(given.is_object() ? '{' : '[', rule, next);
  }

  // Any keys, each with a value of the one schema.
  Node map_body(const JsonView& values, Node empty, Node end) {
    const Node after = a_.node();
    const Node member = add_string(a_, {}, colon(value(values, after)));
    a_.link(after, end);
    a_.link(after, comma(member));
    return a_.either(empty, add_gap(a_, member));
  }

  Node object_body(const JsonView& schema, Node empty, Node end) {
    const JsonView declared = schema["properties"];
    const JsonView others = schema["additionalProperties"];
    if (others.get() != nullptr && !others.get()->is_bool()) check_keywords(others);
    if (declared.present() && declared.get()->is_object()) {
      spend_on(declared, declared.get()->get_object().size());
    }
    std::vector properties = declared.members();
    std::set<std::string_view> required;
    for (const JsonView& name : items_of(schema["required"])) {
      if (required.insert(name.string()).second && declared[name.string()].get() == nullptr) {
        properties.emplace_back(name.string(), others);
      }
    }
    if (!declared.present() && properties.empty()) return map_body(others, empty, end);

    // `members` starts any property from here up to the next required one.
    Node members = a_.node();
    bool may_end = true;
    for (size_t i = properties.size(); i-- > 0;) {
      const auto& [name, property] = properties[i];
      const Node after = a_.node();
      if (may_end) a_.link(after, end);
      if (i + 1 < properties.size()) a_.link(after, comma(members));
      const Node member = key(name, value(property, after));
      members = required.contains(name) ? member : a_.either(member, members);
      may_end &= !required.contains(name);
    }
    members = add_gap(a_, members);
    return may_end ? a_.either(empty, members) : members;
  }

  Node array_body(const JsonView& schema, Node empty, Node end) {
    const std::vector<JsonView> leading = items_of(schema["prefixItems"]);
    const JsonView items = schema["items"];
    const CountRange size = count_range(schema["minItems"], schema["maxItems"]);
    // Without a maximum, the last of the counted items repeats.
    const uint32_t counted =
        size.most.value_or(std::max(size.least, static_cast<uint32_t>(leading.size() + 1)));
    Node rest = a_.node();
    for (uint32_t count = counted; count > 0; --count) {
      const Node after = a_.node();
      const Node item = value(count <= leading.size() ? leading[count - 1] : items, after);
      if (count >= size.least) a_.link(after, end);
      const bool repeats = count == counted && !size.most;
      a_.link(after, comma(repeats ? item : rest));
      rest = item;
    }
    rest = add_gap(a_, rest);
    return size.least == 0 ? a_.either(empty, rest) : rest;
  }

  Automaton& a_;
  JsonView root_;
  json::value no_keywords_ = json::object();
  JsonView any_{&no_keywords_, ""};
  std::map<std::pair<const json::value*, Role>, Node> rules_;
  std::deque<Container> waiting_;
};

}  // namespace

Node add_schema(Automaton& automaton, const JsonView& schema, Node next) {
  return Compiler(automaton, schema).run(next);
}

GrammarWords compile_schema(const JsonView& schema) {
  Automaton automaton;
  return make_table(automaton, add_schema(automaton, schema, Automaton::kEnd));
}

GrammarWords compile_arguments(const JsonView& parameters, bool strict) {
  try {
    return compile_schema(parameters);
  } catch (const Failure&) {
    if (strict) throw;
    const json::value any_object = json::object{{"type", "object"}};
    return compile_schema({&any_object, ""});
  }
}

GrammarWords compile_choices(const std::vector<std::string>& choices) {
  std::vector<const char*> texts;
  for (const std::string& choice : choices) {
    if (choice.find('\0') != std::string::npos) fail("a choice has a NUL character");
    texts.push_back(choice.c_str());
  }
  GrammarWords words;
  size_t count = 0;
  Status status = grammar_of_choices(texts, words, count);
  if (status.status == THIMBLE_BUFFER_TOO_SMALL) {
    words.resize(count);
    status = grammar_of_choices(texts, words, count);
  }
  check(status);
  return words;
}

}  // namespace thimble::tools
