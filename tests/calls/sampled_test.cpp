// The models' weights are noise, so only the constraint keeps their calls in order.
#include <doctest/doctest.h>

#include <boost/json/parse.hpp>
#include <cmath>
#include <set>

#include "runtime/reply/reply_reader.hpp"
#include "tests/calls/tool_models.hpp"
#include "tools/schema/schema.hpp"

namespace thimble::testing {
namespace {

constexpr const char* kLightSchema =
    R"({"type": "object", "required": ["room", "level"], "properties": {
  "room": {"enum": ["hall", "it's \"mine\"", "a\nb", "7"]},
  "level": {"type": "integer", "minimum": 0, "maximum": 99},
  "note": {"type": ["string", "null"], "maxLength": 4},
  "a:b": {"type": "boolean"},
  "at": {"type": "array", "maxItems": 2, "items": {"properties": {"x": {"enum": ["é", 1]}}}}}})";

struct Light {
  std::vector<uint32_t> table =
      tools::compile_arguments(tools::JsonDocument(kLightSchema, "light").root(), true);
  std::vector<thimble_tool> tools = {
      {"set_light", "Sets", kLightSchema, table.data(), table.size()},
      {"set", "Takes nothing"},
      {"set_any", "Has no table", kLightSchema}};
  std::vector<Message> chat = {message(THIMBLE_ROLE_USER, "Hi")};

  // Tokens that close something are favoured, so that most calls end.
  [[nodiscard]] Request request(const HostedModel& model, uint64_t seed) {
    biases.clear();
    for (const char* closer :
         {"\"", "'", "}", "]", ")", "\n</", "<", "/", ">", "<escape>", ":", "=", "\\", "u", "d"}) {
      for (const Token token : model.tokenize(closer, true)) biases.push_back({token, 3});
    }
    // Otherwise the shortest name would nearly always be drawn.
    tools[1].is_disabled = seed % 4 != 0;
    tools[2].is_disabled = seed % 2 != 0;
    Request made = with_tools(tools);
    made.must_call = true;
    made.max_tokens = 160;
    made.temperature = 1;
    made.seed = seed;
    made.logit_bias = biases.data();
    made.logit_bias_count = biases.size();
    return made;
  }

  std::vector<thimble_bias> biases;
};

void check_light(const boost::json::object& arguments) {
  const std::set<std::string_view> rooms = {"hall", "it's \"mine\"", "a\nb", "7"};
  CHECK(rooms.contains(arguments.at("room").as_string()));
  CHECK(arguments.at("level").to_number<unsigned>() <= 99);
  if (const auto* flag = arguments.if_contains("a:b")) CHECK(flag->is_bool());
  if (const auto* list = arguments.if_contains("at")) CHECK(list->as_array().size() <= 2);
}

Said run_to_end(const Session& session, const Request& request, Said said = {}) {
  Step last;
  check(session.run(last, [&](const Step& step) { said.add(step, request); }));
  return said;
}

TEST_CASE(
    "in every format a sampled call is JSON that fits, streamed and whole, with drafts or none") {
  Light light;
  Options undrafted = options_for(4096);
  undrafted.draft = THIMBLE_NO_DRAFT;
  for (const std::string format : kToolFormats) {
    CAPTURE(format);
    const HostedModel& model = tool_model(format);
    const HostedSession drafting(model, options_for(4096));
    const HostedSession plain(model, undrafted);
    int lights = 0;
    for (int seed = 0; seed < 30 * test_scale(); ++seed) {
      const Request request = light.request(model, static_cast<uint64_t>(seed));
      check(drafting.session.start(light.chat, request));
      check(plain.session.start(light.chat, request));
      Said said = run_to_end(drafting.session, request);
      CHECK(said.tokens == run_to_end(plain.session, request).tokens);
      CHECK(said.text.empty());
      const std::vector<MadeCall> calls = whole_calls(drafting.session);
      if (said.stop != THIMBLE_STOP_CALLS) said.calls.resize(calls.size());
      CHECK(calls == said.calls);
      for (const MadeCall& call : calls) {
        CAPTURE(call.arguments);
        const boost::json::object arguments = boost::json::parse(call.arguments).as_object();
        if (call.name == "set") CHECK(arguments.empty());
        if (call.name != "set_light") continue;
        check_light(arguments);
        ++lights;
      }
    }
    CHECK(lights > 0);
  }
}

TEST_CASE("the mask lets through exactly the tokens that the reader takes") {
  Light light;
  core::Random random(5);
  for (const std::string format : kToolFormats) {
    CAPTURE(format);
    const core::Model& model = tool_model(format).inside();
    const HostedSession hosted(tool_model(format), options_for(4096));
    for (int seed = 0; seed < (kSanitized ? 2 : 8) * test_scale(); ++seed) {
      Request request = light.request(tool_model(format), random.next());
      check(hosted.session.start(light.chat, request));
      const Said said = run_to_end(hosted.session, request);
      // The same calls could have followed free text.
      request.must_call = seed % 2 == 0;
      const core::ReplyRules rules(model, request, {.has_tools = true});
      core::ReplyReader reader(rules);
      for (const Token next : said.tokens) {
        std::vector<float> logits(model.shape.vocabulary);
        REQUIRE(reader.mask(model, logits));
        for (Token token = 0; token < logits.size(); ++token) {
          if (token == model.end_tokens[0]) continue;
          if (std::isfinite(logits[token]) !=
              core::ReplyReader(reader).read(model.vocabulary, token)) {
            FAIL("the mask is wrong about token ", token);
          }
        }
        if (next != model.end_tokens[0]) REQUIRE(reader.read(model.vocabulary, next));
      }
    }
  }
}

TEST_CASE("a reply with calls can be saved at any token and resumed") {
  Light light;
  for (const std::string format : kToolFormats) {
    CAPTURE(format);
    const HostedModel& model = tool_model(format);
    const HostedSession first(model, options_for(4096));
    const HostedSession second(model, options_for(4096));
    for (uint64_t seed = 0; seed < 4; ++seed) {
      const Request request = light.request(model, seed);
      check(first.session.start(light.chat, request));
      const Said whole = run_to_end(first.session, request);
      const std::vector<MadeCall> calls = whole_calls(first.session);

      check(first.session.start(light.chat, request));
      Said said;
      for (Step step; said.tokens.size() < whole.tokens.size() * (seed + 1) / 5;
           said.add(step, request)) {
        check(first.session.step(step));
      }
      std::vector<std::byte> saved(32768);
      size_t size = 0;
      check(first.session.save_reply(saved, size));
      check(second.session.resume(std::span(saved).first(size), request));
      said = run_to_end(second.session, request, said);
      CHECK(said.tokens == whole.tokens);
      CHECK(said.calls == whole.calls);
      CHECK(whole_calls(second.session) == calls);
    }
  }
}

}  // namespace
}  // namespace thimble::testing
