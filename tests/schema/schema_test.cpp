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
    int complete = 0;
    for (int i = 0; i < 40 * test_scale(); ++i) {
      const Walk made = walk(words, random, 400);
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
           {R"({"properties": {"a": {"pattern": "x"}}})",
            R"(properties.a has the keyword "pattern")"},
           {R"({"items": {"format": "date"}})", R"("format")"},
           {R"({"oneOf": [{}]})", R"("oneOf")"},
           {R"({"properties": {}, "additionalProperties": {"not": {}}})", R"("not")"},
           {R"({"allOf": [{}, {}]})", "allOf is supported only"},
           {R"({"enum": ["a"], "maxLength": 0})", R"("maxLength" beside "enum")"},
           {R"({"anyOf": [{}], "type": "null"})", R"("type" beside "anyOf")"},
           {R"({"items": {"$id": "other"}})", R"("$id")"},
           {R"({"items": [{}]})", "items must be a schema"},
           {R"({"type": "text"})", "type is not one of"},
           {R"({"minLength": -1})", "minLength must be a whole number"},
           {R"({"exclusiveMinimum": true})", "exclusiveMinimum must be a number"},
           {R"({"required": "a"})", "required must be a list"},
           {R"({"$ref": "other.json"})", "$ref must point into this schema"},
           {R"({"$ref": "#/$defs/a"})", "#/$defs/a, which is not there"},
           {R"({"anyOf": [{"$ref": "#"}]})", "refers to itself"},
           {R"({"enum": []})", "no value satisfies"},
           {R"({"minLength": 3, "maxLength": 2})", "no value satisfies"},
           {R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})", "no value satisfies"},
           {R"({"properties": {"a": {"$ref": "#"}}, "required": ["a"]})", "no value satisfies"},
           {R"({"maxItems": 4000000000})", "too large to compile"}}) {
    const std::string refusal = refusal_of(schema);
    CHECK_MESSAGE(refusal.find(named) != std::string::npos, refusal);
  }
  CHECK(refusal_of(R"({"maxLength": 4096})") == "it compiled");
}

}  // namespace thimble::testing
