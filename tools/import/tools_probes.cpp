#include "tools/import/tools_probes.hpp"

#include <array>

namespace thimble::tools {
namespace {

std::vector<ProbeTool> usual_tools() {
  return {{"set_light", "Turns a light on, or \"off\". It's quick.", R"({"type": "object",
            "properties": {"room": {"type": "string", "description": "Where", "enum": ["hall", "café"]},
                           "level": {"type": "integer", "description": "From 0 to 100"},
                           "Tags": {"type": "array", "description": "Any", "items": {"type": "string"}}},
            "required": ["room"]})"},
          {"clock.now", "The time", R"({"type": "object", "properties": {}})"}};
}

std::vector<ProbeTool> unusual_tools() {
  return {
      {"plan", " Two\nlines ", R"({"type": "object", "additionalProperties": false, "properties": {
            "when": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}], "default": null},
            "size": {"type": ["integer", "null"], "minimum": -1, "description": " Big\n"},
            "who": {"type": "object", "properties": {"age": {"type": "number"}}, "required": ["age"]},
            "more": {"type": "object", "additionalProperties": {"type": "boolean"}},
            "steps": {"type": "array", "items": {"type": "object", "title": "Step",
                      "properties": {"on": {"type": "boolean"}}, "required": ["on"]}}}})"}};
}

// A message for each letter: S, U and A, C for a call, and R for a result.
ProbeChat chat_with_tools(std::string_view letters, bool is_calls_text) {
  const std::array calls = {
      probe_call("set_light", R"({"room": "the <b> \"café\" & C:\\x\nhall", "level": -5, "on": true,
                                  "Tags": ["a", 2, false], "more": {"z": {"y": []}, "b": "c"}})"),
      probe_call("clock.now", "{}")};
  ProbeChat chat{.tools = usual_tools()};
  size_t call_count = 0;
  for (const char letter : letters) {
    const std::string word = probe_word(chat.messages.size());
    if (letter == 'C' && !is_calls_text) {
      chat.messages.push_back(calls.at(call_count++ % calls.size()));
    } else if (letter == 'C') {
      chat.messages.push_back({THIMBLE_ROLE_ASSISTANT, join("Calling ", word)});
    } else if (letter == 'R') {
      chat.messages.push_back({THIMBLE_ROLE_TOOL, join("{\"", word, "\": \"é\",\n \"x\": 1}")});
    } else {
      chat.messages.push_back(
          {static_cast<thimble_role>(std::string_view("SUA").find(letter)), word});
    }
  }
  return chat;
}

}  // namespace

std::vector<Probe> run_tool_probes(TemplateRunner& runner, const ToolDraft& draft) {
  std::vector<Probe> probes;
  const auto add = [&](Aspect aspect, std::string_view letters) -> ProbeChat& {
    return probes.emplace_back(Probe{aspect, chat_with_tools(letters, draft.is_calls_text)}).chat;
  };
  for (const char* letters : {"U", "SU", "SUAU", "UCR", "SUCRAU", "UCRCRAUCR"})
    add(Aspect::kTurns, letters);
  if (!draft.is_calls_text) add(Aspect::kTurns, "UCCRRAUCCRR");
  add(Aspect::kTurns, "UCRAU").tools.clear();
  add(Aspect::kTrimming, "SU").tools = unusual_tools();
  add(Aspect::kTrimming, "SUCR").messages.back().text = "\n a \n";
  add(Aspect::kEmptySystem, "SU").messages[0].text = "";
  if (!draft.is_calls_text) {
    add(Aspect::kOrder, "UACRAUACR");
    add(Aspect::kOrder, "UCRUCU");
  }
  return run_each(runner, std::move(probes));
}

}  // namespace thimble::tools
