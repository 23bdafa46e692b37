// Which replies count as stuck.
#include <doctest/doctest.h>

#include "runtime/session/loop_watch.hpp"
#include "tests/support/runs.hpp"
#include "tools/schema/schema.hpp"
#include "tools/util/json.hpp"

namespace thimble::testing {
namespace {

// `line` is given each number from 1 to `count`.
std::string lines_of(int count, const std::function<std::string(int)>& line) {
  std::string text;
  for (int number = 1; number <= count; ++number) text += line(number);
  return text;
}

std::string times(int count, const std::string& text) {
  return lines_of(count, [&](int) { return text; });
}

bool gets_stuck(const std::string& prompt, const std::string& reply, std::string_view schema = {}) {
  const HostedModel& model = fixture_model("llama");
  const core::Vocabulary& vocabulary = model.inside().vocabulary;
  tools::GrammarWords words;
  std::optional<core::Matcher> grammar;
  if (!schema.empty()) {
    words = tools::compile_schema(tools::JsonDocument(schema, "the schema").root());
    grammar = core::Matcher(core::GrammarTable(words));
  }
  std::vector<Token> text = model.tokenize(prompt);
  core::LoopWatch watch(vocabulary, text);
  for (const Token token : model.tokenize(reply)) {
    text.push_back(token);
    if (watch.is_stuck(vocabulary, text, grammar ? &*grammar : nullptr)) return true;
    if (grammar) REQUIRE(grammar->advance(vocabulary.printed(token)));
  }
  return false;
}

constexpr const char* kParagraph =
    "The museum opens at nine and closes at five. Tickets are sold at the door, and children go "
    "free. Dogs have to wait outside, by the fountain.\n";

}  // namespace

TEST_CASE("a reply is stuck if it repeats a word, a paragraph, or a list's items in any order") {
  CHECK(gets_stuck("Say something.", times(150, " ha")));
  CHECK(gets_stuck("Say something.", times(150, "!?")));
  CHECK(gets_stuck("What happened in 1969?", times(6, kParagraph)));
  core::Random random(1);
  CHECK(gets_stuck("Give me names for a cat.", lines_of(60, [&](int number) {
                     return std::to_string(number) + ". " +
                            pick(std::array{"Whiskers", "Luna", "Mittens"}, random) + "\n";
                   })));
  CHECK(gets_stuck("Write 'ha' 50 times.", times(300, " ha")));
}

TEST_CASE("a reply is not stuck if it was asked to repeat, copies its input, or is a table") {
  CHECK_FALSE(gets_stuck("Write 'ha' 200 times.", times(200, " ha")));
  CHECK_FALSE(gets_stuck("Write 'ha' two hundred times.", times(200, " ha")));
  CHECK_FALSE(gets_stuck("Repeat this three times: " + times(1, kParagraph), times(3, kParagraph)));
  CHECK_FALSE(
      gets_stuck("Repeat this twenty times: " + times(1, kParagraph), times(20, kParagraph)));
  CHECK_FALSE(gets_stuck("Make a 12 by 12 grid of zeros.", times(144, " 0")));
  CHECK_FALSE(gets_stuck("Make a 12x12 grid of zeros.", times(144, " 0")));
  CHECK(gets_stuck("Make 12 or 12 zeros.", times(144, " 0")));
  CHECK_FALSE(gets_stuck("Copy this: " + times(300, "0, "), times(300, "0, ")));
  CHECK_FALSE(gets_stuck("Write 40 lines.", lines_of(40, [](int number) {
                           return std::to_string(number) + ". I will not talk in class.\n";
                         })));
  CHECK_FALSE(gets_stuck("Count.", lines_of(300, [](int n) { return std::to_string(n) + "\n"; })));
  CHECK_FALSE(gets_stuck("Count.", lines_of(300, [](int n) { return std::to_string(n) + ", "; })));
  CHECK_FALSE(gets_stuck("Make a table of squares.", lines_of(100, [](int n) {
                           return "| " + std::to_string(n) + " | squared is | " +
                                  std::to_string(n * n) + " |\n";
                         })));
}

TEST_CASE("a reply is not stuck while its schema makes it go on") {
  const std::string zeros = "[" + times(199, "0,") + "0]";
  CHECK(gets_stuck("Go.", zeros, R"({"type": "array", "items": {"const": 0}})"));
  CHECK_FALSE(
      gets_stuck("Go.", zeros, R"({"type": "array", "items": {"const": 0}, "minItems": 200})"));
  CHECK(gets_stuck("Go.", "\"" + times(300, " ha"), R"({"type": "string"})"));
}

TEST_CASE("a loop ends at the same token with drafts and over a break, unless it is allowed") {
  const HostedModel& model = fixture_model("llama");
  const Bias bias = {model.tokenize("a")[0], 100};
  Request request;
  request.max_tokens = 200;
  request.logit_bias = &bias;
  request.logit_bias_count = 1;
  const std::string prompt = "Go.";
  Options options = options_for(256);
  options.draft = THIMBLE_NO_DRAFT;
  const Outcome expected = run_cold(model, options, prompt, request);
  CHECK(expected.last.stop == THIMBLE_STOP_LOOP);
  CHECK(expected.text() == std::string(expected.tokens.size(), 'a'));

  options.draft = 7;
  const HostedSession hosted(model, options);
  CHECK(run(hosted.session, prompt, request).equals(expected));
  Request shorter = request;
  shorter.max_tokens = 70;
  run(hosted.session, prompt, shorter);
  std::vector<std::byte> data(1000);
  size_t size = 0;
  check(hosted.session.save_reply(data, size));
  check(hosted.session.resume(data, request));
  CHECK(finish(hosted.session).last.logits_hash == expected.last.logits_hash);

  for (bool* flag : {&request.allow_loops, &request.ignore_end}) {
    *flag = true;
    CHECK(run(hosted.session, prompt, request).last.stop == THIMBLE_STOP_LENGTH);
    *flag = false;
  }
}

}  // namespace thimble::testing
