#include "tools/schema/schema.hpp"

#include "tools/schema/grammar_writer.hpp"

namespace thimble::tools {
namespace {

enum class Purpose : uint8_t { kReply, kArguments };

// Whether a tool's parameters say no more than that they are an object.
bool names_no_parameters(const Schema& schema) {
  const bool has_keys = !schema.properties.empty() || !schema.pattern_properties.empty() ||
                        schema.other_properties != nullptr || schema.property_names != nullptr ||
                        !schema.required.empty() || schema.property_count.least > 0;
  const bool has_schemas = !schema.all_of.empty() || schema.any_of || schema.one_of ||
                           schema.negated != nullptr || schema.condition != nullptr;
  return !has_keys && !has_schemas && !schema.listed;
}

// Empty if no value satisfies the schema.
GrammarWords try_compiling(const JsonView& given, Purpose purpose, Rigour rigour) {
  static const json::value no_keywords = json::object();
  Budget budget;
  const SchemaGraph graph(given.get() == nullptr ? JsonView(&no_keywords, given.place()) : given,
                          rigour, budget);
  Demands demands = {{&graph.root()}};
  Schema object;
  object.types = kObjectType;
  if (purpose == Purpose::kArguments) {
    if (names_no_parameters(graph.root())) object.property_count.most = 0;
    demands.push_back({&object});
  }
  Automaton automaton(budget);
  const KeyOrder order = purpose == Purpose::kArguments ? KeyOrder::kAny : KeyOrder::kAsDeclared;
  return make_table(automaton, write_grammar(automaton, demands, rigour, order));
}

GrammarWords compile_strictly(const JsonView& schema, Purpose purpose) {
  GrammarWords words;
  try {
    words = try_compiling(schema, purpose, Rigour::kStrict);
  } catch (const TooLarge& failure) {
    if (!failure.place.empty())
      fail(failure.place, " is where the schema becomes too large to compile");
    schema.refuse(
        "is too large to compile; look for alternatives that overlap, a long enum, or an object "
        "with hundreds of optional properties");
  }
  if (!words.empty()) return words;
  schema.refuse(join("is a schema that no ", purpose == Purpose::kReply ? "value" : "object",
                     " satisfies within ", core::kGrammarDepth,
                     " levels of nesting and 15 digits on each side of a point"));
}

}  // namespace

GrammarWords compile_schema(const JsonView& schema) {
  return compile_strictly(schema, Purpose::kReply);
}

GrammarWords compile_arguments(const JsonView& parameters, bool strict) {
  static const JsonDocument any_object(R"({"additionalProperties": true})", "");
  if (!parameters.present()) return compile_strictly({nullptr, ""}, Purpose::kArguments);
  if (strict) return compile_strictly(parameters, Purpose::kArguments);
  bool is_too_large = false;
  for (const Rigour rigour :
       {Rigour::kLenient, Rigour::kSatisfiable, Rigour::kPlain, Rigour::kOutline}) {
    if (is_too_large && rigour == Rigour::kSatisfiable) continue;  // It would be no smaller.
    try {
      GrammarWords words = try_compiling(parameters, Purpose::kArguments, rigour);
      if (!words.empty()) return words;
    } catch (const Failure&) {
      is_too_large = true;
    }
  }
  return compile_strictly(any_object.root(), Purpose::kArguments);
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
