// What becomes of a reply that says this or that.
#include <doctest/doctest.h>

#include "tests/calls/tool_models.hpp"
#include "tools/schema/schema.hpp"

namespace thimble::testing {
namespace {

constexpr const char* kGoSchema =
    R"({"type": "object", "properties": {"to": {"type": "string"}, "by": {"type": ["string", "integer", "null"]}}})";
constexpr const char* kGoCall =
    "<tool_call>\n{\"name\": \"go\", \"arguments\": {\"to\": \"a, b\"}}\n</tool_call>";

std::vector<uint32_t> table_of(const char* schema) {
  return tools::compile_schema(tools::JsonDocument(schema, "schema").root());
}

Options undrafted() {
  Options options = options_for(4096);
  options.draft = THIMBLE_NO_DRAFT;
  return options;
}

struct Speaker {
  explicit Speaker(const std::string& format)
      : model(tool_model(format)), hosted(model, undrafted()) {}

  Said says(const std::string& script) { return say(model, hosted.session, chat, request, script); }
  // Of the one call in the script.
  std::string arguments_in(const std::string& script) {
    const Said said = says(script);
    CHECK(whole_calls(hosted.session) == (said.was_refused ? std::vector<MadeCall>() : said.calls));
    return said.stop == THIMBLE_STOP_CALLS ? said.calls.at(0).arguments : "refused";
  }

  const HostedModel& model;
  HostedSession hosted;
  std::vector<thimble_tool> tools = {{"go", "Goes", kGoSchema}, {"go_on"}};
  Request request = with_tools(tools);
  std::vector<Message> chat = {message(THIMBLE_ROLE_USER, "Hi")};
};

TEST_CASE("calls are taken out of the text, with the white space before them") {
  Speaker qwen("json");
  const Said said =
      qwen.says(std::string("If a <b> then.\n\n") + kGoCall +
                "\n<tool_call>\n{\"name\": \"go_on\", \"arguments\": {}}\n</tool_call>");
  CHECK(said.text == "If a <b> then.");
  CHECK(said.answer == said.text);
  CHECK(said.calls == std::vector<MadeCall>{{"go", R"({"to": "a, b"})"}, {"go_on", "{}"}});
  CHECK(said.stop == THIMBLE_STOP_CALLS);
  CHECK(whole_calls(qwen.hosted.session) == said.calls);
  CHECK(qwen.says("Just <tool text\n").answer == "Just <tool text\n");
}

TEST_CASE("a call can name only a tool that is declared and not disabled") {
  Speaker qwen("json");
  CHECK(qwen.says("<tool_call>\n{\"name\": \"gone").was_refused);
  qwen.tools[0].is_disabled = true;
  CHECK(qwen.says(kGoCall).was_refused);
}

TEST_CASE("must_call allows no text and no end, and one_call ends the reply at once") {
  Speaker qwen("json");
  qwen.request.must_call = qwen.request.one_call = true;
  CHECK(qwen.says("No").was_refused);
  CHECK(qwen.says("").was_refused);
  CHECK(qwen.says(std::string(kGoCall) + "\n" + kGoCall).calls.size() == 1);
  qwen.tools[0].is_disabled = qwen.tools[1].is_disabled = true;
  CHECK(qwen.hosted.session.start(qwen.chat, qwen.request).status == THIMBLE_INVALID_ARGUMENT);
}

TEST_CASE("markup never reaches an answer") {
  Speaker qwen("json");
  CHECK(qwen.says("<tool_response>\n21 C</tool_response></tool_call>").answer == "21 C");
  qwen.request.max_tokens = 6;
  CHECK(qwen.says("A <tool_response>").answer == "A ");

  qwen.request = with_tools({});
  qwen.chat.push_back(message(THIMBLE_ROLE_CALL, R"({"name": "go", "arguments": {}})"));
  qwen.chat.push_back(message(THIMBLE_ROLE_TOOL, "Done"));
  CHECK(qwen.says(kGoCall).was_refused);
  const Said said = qwen.says(std::string("Again.\n") + kGoCall);
  CHECK(said.text == "Again.");
  CHECK(said.stop == THIMBLE_STOP_END);
}

TEST_CASE(
    "SmolLM2 goes on to answer after an empty list of calls, and calls nothing after a result") {
  Speaker smol("smollm2");
  const std::string call = R"(<tool_call>[{"name": "go_on", "arguments": {}}]</tool_call>)";
  CHECK(smol.says("<tool_call>[]</tool_call>").was_refused);
  CHECK(smol.says("<tool_call>[]</tool_call>\nHello").answer == "Hello");
  CHECK(smol.arguments_in(call) == "{}");
  CHECK(smol.arguments_in(
            "<tool_call>[\n{\"name\": \"go_on\", \"arguments\": {}},\n]</tool_call>") == "{}");
  smol.chat.push_back(message(THIMBLE_ROLE_CALL, R"({"name": "go", "arguments": {}})"));
  smol.chat.push_back(message(THIMBLE_ROLE_TOOL, "Done"));
  CHECK(smol.says(call).was_refused);
  smol.request.must_call = true;
  CHECK(smol.arguments_in(call) == "{}");
}

TEST_CASE("a reply that starts with a call but forgets its tag is a call") {
  CHECK(Speaker("smollm2").arguments_in(
            "[\n{\"name\": \"go_on\", \"arguments\": {}}]</tool_call>") == "{}");
  CHECK(Speaker("smollm2").says("It is [1]: [\n{\"name\": \"func_name1").was_refused);
  CHECK(Speaker("python").arguments_in("[go_on()]<|tool_call_end|>") == "{}");
  Speaker qwen("json");
  CHECK(qwen.arguments_in("{\"name\": \"go_on\", \"arguments\": {}}\n</tool_call>") == "{}");
  CHECK(qwen.says(R"({"name": "gone"})").answer == R"({"name": "gone"})");
}

TEST_CASE("Llama's call may follow a control token, and may start as a declaration does") {
  Speaker llama("llama");
  CHECK(llama.arguments_in(
            R"(<|im_start|>{"type": "function", "name": "go_on", "parameters": {}})") == "{}");
  CHECK(llama.says(R"(So {"name": "go_on"})").answer == R"(So {"name": "go_on"})");
}

TEST_CASE("a caller that declares no tools, and spells calls out itself, gets them as text") {
  Speaker qwen("json");
  qwen.request = with_tools({});
  qwen.chat.push_back(message(THIMBLE_ROLE_ASSISTANT, kGoCall));
  qwen.chat.push_back(message(THIMBLE_ROLE_TOOL, "Done"));
  CHECK(qwen.says(kGoCall).text == kGoCall);
}

TEST_CASE("a call that a limit cuts short is not given as whole") {
  Speaker qwen("json");
  qwen.request.max_tokens = static_cast<uint32_t>(qwen.model.tokenize(kGoCall).size()) - 14;
  const Said said = qwen.says(kGoCall);
  CHECK(said.stop == THIMBLE_STOP_LENGTH);
  CHECK(said.calls.size() == 1);
  CHECK(whole_calls(qwen.hosted.session).empty());
}

TEST_CASE("a stop string ends the answer, and never a call or a thought") {
  Speaker qwen("json");
  const std::array stops = {", b", "name"};
  qwen.request.stop = stops.data();
  qwen.request.stop_count = 2;
  qwen.request.thinking = THIMBLE_THINKING_ON;
  const Said said =
      qwen.says(std::string("<think>\nname a <tool_call>\n</think>\n\nSo,") + kGoCall);
  CHECK(said.thought == "name a <tool_call>");
  CHECK(said.answer == "So,");
  CHECK(said.text == "<think>\nname a <tool_call>\n</think>\n\nSo,");
  CHECK(said.stop == THIMBLE_STOP_CALLS);
  CHECK(qwen.says("a, b").answer == "a");
}

TEST_CASE("beside tools or after a thought, a grammar holds only the answer") {
  const std::vector<uint32_t> table = table_of(R"({"properties": {"name": {"type": "string"}}})");
  for (const char* format : {"json", "llama"}) {
    Speaker speaker(format);
    speaker.request.grammar = table.data();
    speaker.request.grammar_words = table.size();
    CHECK(speaker.says(R"({"name": "gone"})").answer == R"({"name": "gone"})");
    CHECK(speaker.says("Hi").was_refused);
    const bool is_llama = std::string_view(format) == "llama";
    CHECK(speaker.arguments_in(is_llama ? R"({"name": "go", "parameters": {"to": "a, b"}})"
                                        : kGoCall) == R"({"to": "a, b"})");
  }
  Speaker opened("xml");
  opened.request = with_tools({});
  opened.request.grammar = table.data();
  opened.request.grammar_words = table.size();
  opened.request.thinking = THIMBLE_THINKING_ON;
  CHECK(opened.says("Hm").was_refused);
  const Said said = opened.says("Hm.\n</think>\n\n{}");
  CHECK(said.thought == "Hm.");
  CHECK(said.answer == "{}");
}

TEST_CASE("a character may be written with an escape, in an enum too") {
  constexpr const char* kRooms = R"({"properties": {"to": {"enum": ["Büro", "Bad", "😀"]}}})";
  const std::vector<uint32_t> table = table_of(kRooms);
  Speaker qwen("json");
  const auto value = [&](const std::string& text) {
    return qwen.arguments_in("<tool_call>\n{\"name\": \"go\", \"arguments\": {\"to\": \"" + text +
                             "\"}}\n</tool_call>");
  };
  CHECK(value(R"(\u0001\b\/\u0022)") == R"({"to": "\u0001\b/\""})");
  for (const bool has_table : {false, true}) {
    if (has_table) qwen.tools[0] = {"go", "Goes", kRooms, table.data(), table.size()};
    CHECK(value(R"(B\u00FCro)") == R"({"to": "Büro"})");
    CHECK(value(R"(\ud83d\ude00)") == R"({"to": "😀"})");
    CHECK(value(R"(\ud83dx)") == "refused");
    CHECK(value(R"(\ude00)") == "refused");
  }
  CHECK(value(R"(B\u00e9ro)") == "refused");
  qwen.request.grammar = table.data();
  qwen.request.grammar_words = table.size();
  CHECK(qwen.says(R"({"to": "B\u00fcro"})").stop == THIMBLE_STOP_END);
}

TEST_CASE("in XML the schema says what is a string, with a table and without") {
  const std::vector<uint32_t> table = table_of(kGoSchema);
  Speaker qwen("xml");
  for (const bool has_table : {false, true}) {
    if (has_table) qwen.tools[0] = {"go", "Goes", kGoSchema, table.data(), table.size()};
    const auto value = [&](const char* key, const std::string& text) {
      return qwen.arguments_in(std::string("<tool_call>\n<function=go>\n<parameter=") + key +
                               ">\n" + text + "\n</parameter>\n</function>\n</tool_call>");
    };
    CHECK(value("to", "12") == R"({"to": "12"})");
    CHECK(value("to", "\"a\"\n\n</parameter") == R"({"to": "\"a\"\n\n</parameter"})");
    CHECK(value("by", "12") == R"({"by": 12})");
    CHECK(value("by", "12 Main St") == R"({"by": "12 Main St"})");
    CHECK(value("by", "None") == R"({"by": null})");
    CHECK(value("by", "No") == R"({"by": "No"})");
  }
  CHECK(qwen.arguments_in("<function=go_on>\n</function>\n</tool_call>") == "{}");
  CHECK(Speaker("cdata").arguments_in(
            R"(<function name="go"><param name="to"><![CDATA[a</param>]]]></param></function>)") ==
        R"({"to": "a</param>]"})");
}

TEST_CASE("Python's calls may have either quote, with or without escapes") {
  Speaker lfm("python");
  const auto arguments = [&](const std::string& text) {
    return lfm.arguments_in("<|tool_call_start|>[go(" + text + ")]<|tool_call_end|>");
  };
  CHECK(arguments(R"(to='it's', by=None)") == R"({"to": "it's", "by": null})");
  CHECK(arguments(R"(to="a\"\n\d", by=[True,{'k': 'v\''}])") ==
        R"({"to": "a\"\n\\d", "by": [true, {"k": "v'"}]})");
  CHECK(arguments("by=01") == "refused");
}

TEST_CASE(
    "Gemma's calls end with the marker that opens a result, and no message can spell a quote") {
  Speaker gemma("gemma");
  CHECK(gemma.arguments_in(
            "<start_function_call>call:go{by:{a:[1,<escape>\"\\<escape>]}}<end_function_call>"
            "<start_function_response>") == R"({"by": {"a": [1, "\"\\"]}})");
  CHECK(gemma.model.tokenize("<escape>").size() > 1);
}

TEST_CASE("an argument is given as plain text, or else as JSON") {
  Call call;
  const std::string_view arguments = R"({"to": "caf\u00e9 \"x\"", "by": [1, 2], "nul": "a\u0000"})";
  call.arguments = arguments.data();
  call.arguments_size = arguments.size();
  std::array<char, 10> text{};
  CHECK(argument_of(call, "to", text).ok());
  CHECK(std::string_view(text.data()) == "café \"x\"");
  CHECK(argument_of(call, "by", text).ok());
  CHECK(std::string_view(text.data()) == "[1, 2]");
  CHECK(argument_of(call, "to", std::span(text).first(9)).needed == 10);
  CHECK(argument_of(call, "at", text).status == THIMBLE_INVALID_ARGUMENT);
  CHECK(argument_of(call, "nul", text).status == THIMBLE_INVALID_ARGUMENT);
}

TEST_CASE("tools and calls that cannot be used are refused, and the session goes on") {
  Speaker qwen("json");
  const Session& session = qwen.hosted.session;
  const auto status_with = [&](const thimble_tool& second) {
    qwen.tools[1] = second;
    return session.start(qwen.chat, qwen.request).status;
  };
  const std::array<uint32_t, 3> no_table = {1, 2, 3};
  const std::vector<uint32_t> of_a_list = table_of(R"({"type": "array"})");
  CHECK(status_with({nullptr}) == THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({"a b"}) == THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({"go"}) == THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({"b", "\xFF"}) == THIMBLE_INVALID_UTF8);
  CHECK(status_with({"b", "", "{"}) == THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({"b", "", "{}", no_table.data(), no_table.size()}) == THIMBLE_WRONG_FILE);
  CHECK(status_with({"b", "", "{}", of_a_list.data(), of_a_list.size()}) ==
        THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({"b", std::string(40000, 'x').c_str()}) == THIMBLE_INPUT_TOO_LONG);
  CHECK(status_with({"b"}) == THIMBLE_OK);
  CHECK(session.start(std::string_view("Hi"), qwen.request).status == THIMBLE_INVALID_ARGUMENT);
  for (const char* call : {"go", R"({"name": "go"})", R"({"name": "g\"", "arguments": {}})"}) {
    const std::array chat = {qwen.chat[0], message(THIMBLE_ROLE_CALL, call),
                             message(THIMBLE_ROLE_TOOL, "")};
    CHECK(session.start(chat, qwen.request).status == THIMBLE_INVALID_ARGUMENT);
  }
  CHECK(qwen.says("Hello").answer == "Hello");
  CHECK(HostedSession(fixture_model("gemma3"), options_for(256))
            .session.start(qwen.chat, qwen.request)
            .status == THIMBLE_UNSUPPORTED);
}

}  // namespace
}  // namespace thimble::testing
