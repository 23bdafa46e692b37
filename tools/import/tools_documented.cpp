#include "tools/import/tools_documented.hpp"

#include "tools/import/chat_markers.hpp"

namespace thimble::tools {

using core::ToolText;

ToolDraft qwen_tools() {
  ToolDraft draft;
  for (const ToolText which : schema::EnumValuesToolText()) {
    for (const std::string_view stretch : stretches_of(core::ToolFormat::of_qwen().text(which))) {
      draft[which] += stretch;
    }
  }
  return draft;
}

ToolDraft qwen_calls() {
  ToolDraft draft = qwen_tools();
  for (const ToolText which : schema::EnumValuesToolText()) {
    if (which > ToolText::Null && which != ToolText::BeforeCalls) draft[which].clear();
  }
  return draft;
}

ToolDraft lfm2_calls() {
  using enum ToolText;
  ToolDraft draft;
  draft[CallStart] = "<|tool_call_start|>[";
  draft[FirstKey] = "(";
  draft[BeforeValue] = "=";
  draft[NextKey] = draft[NextCall] = ", ";
  draft[CloseAfterValue] = ")";
  draft[CloseAfterName] = "()";
  draft[CallsEnd] = "]<|tool_call_end|>";
  draft[Quote] = "\"";
  draft[True] = "True";
  draft[False] = "False";
  draft[Null] = "None";
  draft.lists = draft.objects = schema::Notation::Python;
  return draft;
}

bool is_smollm2(const schema::ChatT& chat) {
  return chat.style == core::ChatStyle::ChatMl &&
         chat.default_system.starts_with("You are a helpful AI assistant named SmolLM");
}

// The prompt is the one in the card of SmolLM2-1.7B-Instruct, to the letter, since the model was
// trained on it. The card has no way to give a result back, so those words are Thimble's.
ToolDraft smollm2_tools() {
  using enum ToolText;
  ToolDraft draft = qwen_calls();
  draft[BeforeTools] =
      "You are an expert in composing functions. You are given a question and a set of possible "
      "functions. \nBased on the question, you will need to make one or more function/tool calls "
      "to "
      "achieve the purpose. \nIf none of the functions can be used, point it out and refuse to "
      "answer. \nIf the given question lacks the parameters required by the function, also point "
      "it "
      "out.\n\nYou have access to the following tools:\n<tools>[";
  draft[BetweenTools] = ", ";
  draft[AfterTools] =
      "]</tools>\n\nThe output MUST strictly adhere to the following format, and NO other text "
      "MUST "
      "be included.\nThe example format is as follows. Please make sure the parameter type is "
      "correct. If no function call is needed, please make the tool calls an empty list '[]'.\n"
      "<tool_call>[\n{\"name\": \"func_name1\", \"arguments\": {\"argument1\": \"value1\", "
      "\"argument2\": \"value2\"}},\n... (more tool calls as required)\n]</tool_call>";
  draft[CallStart] = R"(<tool_call>[{"name": ")";
  draft[CloseAfterValue] = "}}";
  draft[CloseAfterName] = R"(", "arguments": {}})";
  draft[NextCall] = R"(, {"name": ")";
  draft[CallsEnd] = "]</tool_call>";
  draft[NoCall] = "<tool_call>[]</tool_call>";
  draft[BeforeResults] = "The result is: ";
  draft[BetweenResults] = "\nThe next result is: ";
  draft[AfterResults] = "\nTell me that in one plain sentence.";
  draft.declares_in_ascii = true;
  draft.replaces_default_system = true;
  draft.answers_results = true;
  draft.is_loose_list = true;
  return draft;
}

}  // namespace thimble::tools
