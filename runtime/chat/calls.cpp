#include "runtime/chat/calls.hpp"

#include "runtime/base/utf8.hpp"
#include "runtime/chat/chat.hpp"
#include "runtime/chat/declarations.hpp"
#include "runtime/chat/value_writer.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {
namespace {

bool needs_cdata(Json string) {
  for (JsonCharacters characters = string.characters(); !characters.at_end();) {
    const uint32_t code = characters.next();
    if (code == '<' || code == '&' || code == '\n') return true;
  }
  return false;
}

void write_string_argument(Json string, PromptWriter& prompt) {
  const schema::ToolRules& rules = prompt.tools().rules();
  const bool is_cdata = rules.has_cdata() && needs_cdata(string);
  ValueWriter writer(prompt, {});
  is_cdata ? prompt.add(kCdataStart) : prompt.add(ToolText::Quote);
  rules.raw_strings() ? writer.write_plain(string) : writer.write_escaped(string);
  is_cdata ? prompt.add(kCdataEnd) : prompt.add(ToolText::Quote);
}

void write_argument(Json value, PromptWriter& prompt) {
  const schema::ToolRules& rules = prompt.tools().rules();
  switch (value.text()[0]) {
    case '"': return write_string_argument(value, prompt);
    case '[': return ValueWriter(prompt, {rules.lists()}).write(value);
    case '{': return ValueWriter(prompt, {rules.objects()}).write(value);
    case 't': return prompt.add(ToolText::True);
    case 'f': return prompt.add(ToolText::False);
    case 'n': return prompt.add(ToolText::Null);
    default: return prompt.add(value.text());
  }
}

void write_call(const PastCall& call, PromptWriter& prompt) {
  const schema::ToolRules& rules = prompt.tools().rules();
  prompt.add(call.name);
  ValueWriter keys(prompt, {});
  JsonMembers arguments(call.arguments, rules.objects() == schema::Notation::Gemma);
  bool is_first = true;
  for (JsonMember each; prompt.ok() && arguments.next(each); is_first = false) {
    prompt.add(is_first ? ToolText::FirstKey : ToolText::NextKey);
    rules.raw_strings() ? keys.write_plain(each.key) : keys.write_escaped(each.key);
    prompt.add(ToolText::BeforeValue);
    write_argument(each.value, prompt);
  }
  prompt.add(is_first ? ToolText::CloseAfterName : ToolText::CloseAfterValue);
}

}  // namespace

Status PastCall::read(const thimble_message& message, PastCall& call) {
  Json whole;
  if (Json::parse({message.text, message.size}, whole) && whole["name"].is_string()) {
    const std::string_view quoted = whole["name"].text();
    call = {slice(quoted, 1, quoted.size() - 1), whole["arguments"]};
    if (is_tool_name(call.name) && call.arguments.is_object()) return {};
  }
  return invalid(
      R"(a call is not the JSON {"name": "...", "arguments": {...}} with a tool's name)");
}

void write_calls(Messages calls, PromptWriter& prompt) {
  if (calls.size() > 1 && prompt.tools().text(ToolText::NextCall).empty()) {
    return prompt.fail(invalid("this model's chat format takes one call in a reply"));
  }
  prompt.begin(ChatPart::Calls);
  for (const thimble_message& message : calls) {
    prompt.add(&message == calls.data() ? ToolText::CallStart : ToolText::NextCall);
    PastCall call;
    prompt.fail(PastCall::read(message, call));
    write_call(call, prompt);
  }
  prompt.add(ToolText::CallsEnd);
}

void write_result(std::string_view result, const thimble_message* call, PromptWriter& prompt) {
  if (prompt.tool_joint_to(ChatPart::ResultName) != nullptr) {
    if (call == nullptr) return prompt.fail(invalid("a result has no call before it"));
    PastCall answered;
    prompt.fail(PastCall::read(*call, answered));
    prompt.begin(ChatPart::ResultName);
    prompt.add(answered.name);
  }
  prompt.begin(ChatPart::Tool);
  const schema::ToolRules& rules = prompt.tools().rules();
  result = trimmed(result, {rules.results().start(), rules.results().end()});
  rules.escapes_results() ? ValueWriter(prompt, {}).write_escaped(result) : prompt.add(result);
}

}  // namespace thimble::core
