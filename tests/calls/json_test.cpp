#include "runtime/base/json.hpp"

#include <doctest/doctest.h>

#include <boost/json/parse.hpp>

#include "runtime/base/utf8.hpp"
#include "tests/support/seeded.hpp"

namespace thimble::testing {
namespace {

using core::Json;

Json json_of(std::string_view text) {
  Json value;
  REQUIRE(Json::parse(text, value));
  return value;
}

std::string keys_of(Json object, bool sorts) {
  std::string keys;
  core::JsonMembers members(object, sorts);
  for (core::JsonMember member; members.next(member);) keys += member.key.text();
  return keys;
}

TEST_CASE("the core takes the same texts for JSON as Boost does") {
  const std::string whole =
      R"( {"a": [1, -0.5e+3, true, null, {}, [ ]], "b\n\u00e9": {"é": "x\\"}} )";
  const std::string_view letters = "{}[]\",:\\ 01-+.eEu\ntfn\xC3";
  core::Random random(1);
  int valid = 0;
  for (int trial = 0; trial < 20000 * test_scale(); ++trial) {
    std::string text = whole;
    for (uint32_t edits = 1 + below(2, random); edits > 0; --edits) {
      text.replace(below(text.size(), random), below(3, random), below(2, random),
                   pick(letters, random));
    }
    boost::system::error_code error;
    boost::json::parse(text, error);
    Json value;
    CAPTURE(text);
    REQUIRE(Json::parse(text, value) == !error);
    valid += error ? 0 : 1;
  }
  CHECK(valid > 2000);
}

TEST_CASE("JSON nests 64 deep and no deeper") {
  Json value;
  CHECK(Json::parse(std::string(64, '[') + std::string(64, ']'), value));
  CHECK_FALSE(Json::parse(std::string(65, '[') + std::string(65, ']'), value));
}

TEST_CASE("a string's escapes are undone, and a lone surrogate is replaced") {
  CHECK(json_of(R"("a\"\/\t\u00e9\ud83d\ude00")").is("a\"/\té\xF0\x9F\x98\x80"));
  CHECK(json_of(R"("\ud83d\u0041\ude00")")
            .is("\xEF\xBF\xBD"
                "A\xEF\xBF\xBD"));
  CHECK(json_of(R"({"x": {"k": 1}, "\u006b": [ "]" ] })")["k"].text() == R"([ "]" ])");
}

TEST_CASE("keys are sorted without regard to case, unless there are very many") {
  CHECK(keys_of(json_of(R"({"b": 1, "A": {"z": 2}, "a": 3, "B": 4, "": 5})"), true) ==
        R"("""A""a""b""B")");
  std::string many = R"({"z": 0)";
  for (size_t i = 0; i < core::JsonMembers::kMostSorted; ++i)
    many += ", \"" + std::to_string(i) + "\": 0";
  many += '}';
  CHECK(keys_of(json_of(many), true) == keys_of(json_of(many), false));
}

}  // namespace
}  // namespace thimble::testing
