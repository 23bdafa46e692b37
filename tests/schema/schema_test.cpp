// What a compiled schema allows. tests/tools/test_constrained.py holds replies to `jsonschema`.
#include "tools/schema/schema.hpp"

#include <doctest/doctest.h>

#include <boost/json/parse.hpp>

#include "tests/schema/walk.hpp"
#include "tests/support/runs.hpp"
#include "tools/util/format.hpp"

namespace thimble::testing {
namespace {

using Texts = std::initializer_list<std::string_view>;
using tools::GrammarWords;
using tools::join;

GrammarWords compile(std::string_view schema) {
  return tools::compile_schema(tools::JsonDocument(schema, "schema").root());
}

bool matches(const GrammarWords& words, std::string_view text) {
  core::Matcher matcher{core::GrammarTable(words)};
  return matcher.advance(text) && matcher.is_complete();
}

const tools::JsonDocument& cases() {
  static const auto read = tools::JsonDocument::read(fixture_path("schemas.json"));
  return read;
}

void expect(const char* name, Texts allowed, Texts refused) {
  const GrammarWords words = tools::compile_schema(cases()[name]);
  for (const std::string_view text : allowed) CHECK_MESSAGE(matches(words, text), text);
  for (const std::string_view text : refused) CHECK_MESSAGE(!matches(words, text), text);
}

std::string refusal_of(std::string_view schema) {
  try {
    compile(schema);
  } catch (const tools::Failure& failure) {
    return failure.what();
  }
  return "it compiled";
}

}  // namespace

TEST_CASE("the empty schema allows JSON, and only JSON") {
  expect("anything",
         {"0", "-0.5e+10", R"("\u00e9\n/é🙂")", "[]", R"({"a": [1, {"": null}], "b":{}})",
          "{\n  \"a\": [\n    true\n  ]\n}"},
         {"", "01", "1.", "+1", "[1,]", "[}", R"({"a"})", "{a: 1}", R"("\ud800")", "\"\n\"",
          "\"\xC0\x80\"", "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "[] ", "[  1]", "nul"});
}

TEST_CASE("objects keep their order, and may leave out what is not required") {
  expect(
      "ticket",
      {R"({"zone":"A","return":true})", R"({"zone": "AB", "note": null, "return": false})",
       R"({"zone":"B","adults":9,"note":"é\n..","return":true})"},
      {"{}", R"({"zone":"A"})", R"({"zone":"C","return":true})", R"({"zone":"A","return":true,})",
       R"({"zone":"A","return":true,"x":1})", R"({"zone":"A","note":"12345","return":true})"});
  expect("counts", {"{}", R"({"a":1,"b":-2})"}, {R"({"a":1.5})", "[]"});
  expect("undeclared", {R"({"id":3})"}, {"{}", R"({"id":4})"});
}

TEST_CASE("strings count characters, arrays count items, and enums keep to their type") {
  expect("code", {R"("ab")", R"("🙂é\t\u0041e")"}, {R"("é")", R"("abcdef")"});
  expect("grid", {"[[1,2]]", "[[1,2],[3,4],[5,6e1]]"},
         {"[]", "[[1]]", "[[1,2],[1,2],[1,2],[1,2]]"});
  expect("pair", {R"(["at", true])"}, {R"(["at"])", R"(["at",true,1])"});
  expect("colour", {R"("réd \"or\"\n")", "2.5", R"([1, {"a": true}])", "{}"}, {"2", "[1]"});
  expect("filtered", {"1", "null"}, {R"("a")", "1.5"});
}

TEST_CASE("alternatives that open alike are told apart by what they held") {
  expect("shapes",
         {R"({"at":[0],"r":1})", R"({"at":[0],"w":2})", R"({"at":[0,1],"w":2})", R"({"at":[2]})"},
         {R"({"at":[0,1],"r":1})", R"({"at":[2],"w":2})", R"({"at":[0]})"});
}

TEST_CASE("a number is allowed exactly if it is within its bounds") {
  core::Random random(2);
  const auto draw = [&] {
    const double size = pick(std::array{3, 300, 30000, 3000000}, random);
    return std::round((random.uniform() * 2 - 1) * size) / pick(std::array{1, 1, 100}, random);
  };
  for (int round = 0; round < 150 * test_scale(); ++round) {
    const double first = draw();
    const auto [least, most] = std::minmax({first, first + 2 + std::abs(draw())});
    const bool whole = round % 2 == 0;
    const bool open = round % 3 == 0;
    const auto text_of = [](double value) { return tools::fixed(value + 0.0, 2); };
    const std::string schema =
        join(R"({"type": ")", whole ? "integer" : "number", R"(", ")",
             open ? "exclusiveMinimum" : "minimum", "\": ", text_of(least), ", \"",
             open ? "exclusiveMaximum" : "maximum", "\": ", text_of(most), '}');
    const GrammarWords words = compile(schema);
    const double low = std::stod(text_of(least));
    const double high = std::stod(text_of(most));
    for (int trial = 0; trial < 60; ++trial) {
      const double near = pick(std::array{least, most, draw()}, random) +
                          pick(std::array{-1.0, -0.01, 0.0, 0.01, 1.0}, random);
      const std::string text = tools::fixed(near, whole ? 0 : 2);
      const double value = std::stod(text);
      if (value == 0 && text[0] == '-') continue;
      const bool within = open ? low < value && value < high : low <= value && value <= high;
      CHECK_MESSAGE(matches(words, text) == within, schema << ' ' << text);
    }
  }
  CHECK(matches(compile(R"({"type": "integer", "maximum": 1e300})"), "999999999999999"));
  CHECK(matches(compile(R"({"exclusiveMinimum": 0, "maximum": 1e-14})"), "0.000000000000001"));
}

TEST_CASE("at the limit of nesting only what can be finished is allowed") {
  const GrammarWords words = tools::compile_schema(cases()["tree"]);
  core::Matcher matcher{core::GrammarTable(words)};
  for (uint32_t depth = 0; depth < core::kGrammarDepth; ++depth) {
    REQUIRE(matcher.advance(R"({"leaf":"x","next":)"));
  }
  CHECK_FALSE(core::Matcher(matcher).advance("{"));
  CHECK(matcher.advance("null" + std::string(core::kGrammarDepth, '}')));
  CHECK(matcher.is_finished());

  const GrammarWords chain = compile(R"({"properties": {"next": {"$ref": "#"}}})");
  matcher = core::Matcher{core::GrammarTable(chain)};
  for (uint32_t depth = 1; depth < core::kGrammarDepth; ++depth) {
    REQUIRE(matcher.advance(R"({"next":)"));
  }
  CHECK_FALSE(core::Matcher(matcher).advance("{\""));
  CHECK(matcher.advance("{}"));
}

TEST_CASE("no walk through a grammar meets a dead end, and each that ends is JSON") {
  core::Random random(3);
  for (const auto& [name, schema] : cases().root().members()) {
    const GrammarWords words = tools::compile_schema(schema);
    REQUIRE(core::GrammarTable::check(words).ok());
    const Walker walker(words);
    int complete = 0;
    for (int i = 0; i < 40 * test_scale(); ++i) {
      const Walk made = walker.walk(random, 400);
      CHECK_MESSAGE(made.end != Walk::End::kDeadEnd, made.text);
      if (made.end != Walk::End::kComplete) continue;
      ++complete;
      CHECK_NOTHROW(boost::json::parse(made.text));
    }
    CHECK(complete >= 20);
  }
}

TEST_CASE("what is wrong or is not supported is refused by name" * doctest::skip(is_quick_run())) {
  for (const auto& [schema, named] : std::initializer_list<std::array<std::string_view, 2>>{
           {R"({"properties": {"a": {"pattern": "(x)\\1"}}})",
            "properties.a.pattern has a back-reference"},
           {R"({"pattern": "\\bx"})", "pattern has a word boundary"},
           {R"({"pattern": "(?i)x"})", "pattern has a flag"},
           {R"({"pattern": "x(?=y)z"})", "pattern has a lookahead"},
           {R"({"pattern": "[z-a]"})", "pattern has a range that is out of order"},
           {R"({"pattern": "(x"})", "pattern lacks a )"},
           {R"({"pattern": "a.{30}$"})", "pattern is too large"},
           {R"({"pattern": "^((a{999}){999}){999}$"})", "pattern is too large"},
           {R"({"items": {"contains": {}}})", "items.contains is not supported"},
           {R"({"items": {"type": "string"}, "uniqueItems": true})",
            "uniqueItems is supported only"},
           {R"({"minProperties": 2})", "minProperties needs more than one key"},
           {R"({"multipleOf": 1234567})", "multipleOf is not supported above"},
           {R"({"multipleOf": 0})", "multipleOf must be above 0"},
           {R"({"oneOf": [{"type": "string"}, {"type": "string"}]})", "oneOf leaves no value"},
           {R"({"items": {"allOf": [{"multipleOf": 997}, {"multipleOf": 991}]}})",
            "items is where the schema becomes too large"},
           {R"({"items": 3})", "items must be a schema"},
           {R"({"const": 1e999})", "const has a number that is too large"},
           {R"({"type": "text"})", "type is not one of"},
           {R"({"minLength": -1})", "minLength must be a whole number"},
           {R"({"exclusiveMinimum": "1"})", "exclusiveMinimum must be a number"},
           {R"({"required": "a"})", "required must be a list"},
           {R"({"$ref": "other.json"})", "$ref must point into this schema"},
           {R"({"$ref": "#/$defs/a"})", "#/$defs/a, which is not there"},
           {R"({"anyOf": [{"$ref": "#"}]})", "refers to itself"},
           {R"({"enum": []})", "no value satisfies"},
           {R"({"minLength": 3, "maxLength": 2})", "no value satisfies"},
           {R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})", "no value satisfies"},
           {R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "no value satisfies"},
           {R"({"type": "integer", "minimum": 1, "maximum": 6, "multipleOf": 7})",
            "no value satisfies"},
           {R"({"pattern": "^(ab)+$", "minLength": 5, "maxLength": 5})", "no value satisfies"},
           {R"({"items": {"enum": [1, 1.0]}, "uniqueItems": true, "minItems": 2})",
            "no value satisfies"}}) {
    const std::string refusal = refusal_of(schema);
    CHECK_MESSAGE(refusal.find(named) != std::string::npos, refusal);
  }
}

TEST_CASE("a count makes a table no larger, and is exact") {
  const auto limited_to = [](size_t count) {
    return compile(join(R"({"minItems": )", count, R"(, "maxItems": )", count,
                        R"(, "items": {"type": ["number", "string"], "minLength": )", count,
                        R"(, "pattern": "^[a-zé]{1,)", count, R"(}$"}})"));
  };
  const GrammarWords words = limited_to(1536);
  CHECK(words.size() == limited_to(20).size());
  const auto list = [](size_t items, size_t letters) {
    std::string text = "[\"é" + std::string(letters - 1, 'a') + '"';
    for (size_t i = 1; i < items; ++i) text += ", 1";
    return text + ']';
  };
  CHECK(matches(words, list(1536, 1536)));
  for (const size_t wrong : {1535U, 1537U}) {
    CHECK_FALSE(matches(words, list(wrong, 1536)));
    CHECK_FALSE(matches(words, list(1536, wrong)));
  }
}

TEST_CASE("a product of alternatives is refused by name, and a lenient tool keeps the rest") {
  std::string choices;
  for (int i = 0; i < 30; ++i) {
    choices += join(i == 0 ? "" : ",", R"({"anyOf": [{"required": ["a)", i,
                    R"("]}, {"required": ["b)", i, R"("]}]})");
  }
  const std::string schema =
      join(R"({"properties": {"n": {"maximum": 5}, "many": {"allOf": [)", choices, "]}}}");
  CHECK(refusal_of(schema).find("anyOf makes more than") != std::string::npos);
  const GrammarWords words =
      tools::compile_arguments(tools::JsonDocument(schema, "").root(), false);
  CHECK(matches(words, R"({"n": 5})"));
  CHECK_FALSE(matches(words, R"({"n": 6})"));
}

TEST_CASE("at the limit of nesting, keys in any order and alternatives leave a way on") {
  const tools::JsonDocument schema(R"({"properties": {
      "next": {"$ref": "#"}, "name": {"const": 1},
      "nest": {"anyOf": [
        {"properties": {"a": {"items": {"const": 1}}}, "required": ["a"]},
        {"properties": {"a": {"items": {"const": 2}}, "b": {"const": [[1]]}}, "required": ["a", "b"]}]}}})",
                                   "");
  const GrammarWords words = tools::compile_arguments(schema.root(), true);
  const auto takes = [&](uint32_t levels_left, std::string_view text) {
    core::Matcher matcher{core::GrammarTable(words)};
    for (uint32_t i = levels_left; i < core::kGrammarDepth; ++i)
      REQUIRE(matcher.advance(R"({"next":)"));
    return matcher.advance(text);
  };
  CHECK(takes(1, R"({"name": 1})"));
  CHECK_FALSE(takes(1, R"({"ne)"));
  CHECK_FALSE(takes(1, R"({"name": 1,)"));
  CHECK(takes(3, R"({"nest": {"a": [1]}, "name": 1})"));
  CHECK_FALSE(takes(3, R"({"nest": {"a": [2)"));
  CHECK(takes(4, R"({"nest": {"a": [2], "b": [[1]]}})"));
}

TEST_CASE("forced text follows the keys that are left") {
  const tools::JsonDocument schema(R"({"properties": {"colour": {}, "count": {}}})", "");
  const GrammarWords words = tools::compile_arguments(schema.root(), true);
  for (const auto& [before, forced] :
       {std::pair{R"({")", "co"}, {R"({"count": 1, ")", R"(colour":)"}}) {
    core::Matcher matcher{core::GrammarTable(words)};
    REQUIRE(matcher.advance(before));
    std::array<char, 16> bytes{};
    CHECK(std::string_view(bytes.data(), matcher.take_forced(bytes)) == forced);
  }
}

}  // namespace thimble::testing
