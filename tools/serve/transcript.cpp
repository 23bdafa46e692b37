#include "tools/serve/transcript.hpp"

#include <algorithm>

#include "runtime/model/schema.hpp"

namespace thimble::tools {
namespace {

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

// Clients send back whatever they got, such as a call that a limit cut short. Refusing that would
// end their chat for good, so it is shown as one argument.
std::string as_object(std::string_view arguments) {
  if (arguments.empty()) return "{}";
  if (ParsedJson(arguments).root().is_object()) return std::string(arguments);
  return json_text(json::object{{"arguments", arguments}});
}

// Whether the runtime either gives a past thought the template's layout or drops it without trace.
// Gemma 4's format drops them all but those before the calls of the current turn.
bool takes_past_thoughts(const core::ChatRules& rules) {
  const core::Trim answer = rules.trims[static_cast<size_t>(schema::TrimmedText::Answer)];
  const bool drops_all = rules.past_thoughts == schema::PastThoughts::Dropped &&
                         rules.spared_thoughts == schema::SparedThoughts::None;
  return rules.past_thoughts == schema::PastThoughts::Rewritten ||
         rules.spared_thoughts == schema::SparedThoughts::AfterLastQuestion ||
         (drops_all && answer.start != schema::Space::None);
}

}  // namespace

std::string content_text(const JsonView& content) {
  if (!content.is_array()) return std::string(content.string());
  std::string text;
  const char* separator = "";
  for (const JsonView& part : at_most(1024, content)) {
    const std::string_view type = part["type"].string();
    // The Responses API has input_text, output_text, reasoning_text and summary_text.
    if (type != "text" && !type.ends_with("_text") && type != "refusal") {
      part["type"].refuse(join("is ", type, ", and only text is supported"));
    }
    text += std::exchange(separator, "\n");
    text += part[type == "refusal" ? "refusal" : "text"].string();
  }
  return text;
}

void Transcript::add_system(std::string_view text) {
  if (entries_.empty()) {
    add_paragraph(system_ ? *system_ : system_.emplace(), text);
  } else {
    entries_.push_back({THIMBLE_ROLE_SYSTEM, std::string(text)});
  }
}

void Transcript::add_user(std::string text) {
  entries_.push_back({THIMBLE_ROLE_USER, std::move(text)});
}

void Transcript::begin_reply() { entries_.push_back({THIMBLE_ROLE_ASSISTANT}); }

Transcript::Entry& Transcript::open_reply() {
  const auto has_result = [](const Call& call) { return call.result.has_value(); };
  if (entries_.empty() || entries_.back().role != THIMBLE_ROLE_ASSISTANT ||
      std::ranges::any_of(entries_.back().calls, has_result)) {
    begin_reply();
  }
  return entries_.back();
}

void Transcript::add_thought(std::string_view text) {
  if (!text.empty()) add_paragraph(open_reply().thought, text);
}

void Transcript::add_answer(std::string_view text) { add_paragraph(open_reply().text, text); }

void Transcript::add_call(const JsonView& id, const JsonView& function) {
  if (!reading_.offer.takes_tools) {
    function.refuse(
        join("is a call, which is not supported for the chat format ", reading_.offer.chat.name));
  }
  std::vector<Call>& calls = open_reply().calls;
  if (calls.size() == THIMBLE_MAX_TOOLS) {
    function.refuse(join("is past the ", THIMBLE_MAX_TOOLS, " calls that one reply may have"));
  }
  calls.push_back(
      {id.string(), join(R"({"name": ")", function_name(function), R"(", "arguments": )",
                         as_object(function["arguments"].string_or("")), '}')});
}

// Some clients use an id again in each reply, or give all the calls of a reply the same one.
void Transcript::add_result(const JsonView& id, std::string_view text) {
  const std::string_view wanted = id.string();
  for (size_t entry = entries_.size(); entry-- > 0;) {
    Call* found = nullptr;
    for (Call& call : entries_[entry].calls) {
      if (call.id == wanted && (found == nullptr || found->result)) found = &call;
    }
    if (found == nullptr) continue;
    add_paragraph(found->result ? *found->result : found->result.emplace(), text);
    return;
  }
  id.refuse("is not that of a call before it");
}

void Transcript::write_reply(const Entry& reply, Task::Chat& chat) const {
  std::string text = reply.text;
  if (const core::ChatRules& rules = reading_.offer.chat;
      !reply.thought.empty() && takes_past_thoughts(rules)) {
    const auto [start, end] = rules.thought_markers;
    text = join(start, '\n', reply.thought, '\n', end, "\n\n", text);
  }
  if (!text.empty() || reply.calls.empty()) chat.push_back({THIMBLE_ROLE_ASSISTANT, text});
  // The model sees no ids, so the nth result has to be that of the nth call.
  for (const bool is_answered : {true, false}) {
    for (const Call& call : reply.calls) {
      if (call.result.has_value() == is_answered) chat.push_back({THIMBLE_ROLE_CALL, call.message});
    }
  }
  for (const Call& call : reply.calls) {
    if (call.result) chat.push_back({THIMBLE_ROLE_TOOL, *call.result});
  }
}

void Transcript::finish(const JsonView& list) const {
  Task& task = reading_.task;
  auto& chat = task.prompt.emplace<Task::Chat>();
  if (system_) chat.push_back({THIMBLE_ROLE_SYSTEM, *system_});
  for (const Entry& entry : entries_) {
    if (entry.role == THIMBLE_ROLE_ASSISTANT) {
      write_reply(entry, chat);
    } else {
      chat.push_back({entry.role, entry.text});
    }
  }
  if (chat.empty()) list.refuse("must have at least one message");

  const Task::Turn& last = chat.back();
  if (last.role == THIMBLE_ROLE_CALL) {
    list.refuse("ends with a tool call, which needs a message with its result");
  }
  // A last message that is the assistant's is the start of the reply, which goes on from it.
  const bool has_begun = last.role == THIMBLE_ROLE_ASSISTANT && !last.text.empty();
  if (has_begun && (!task.is_answer_free() || task.request.must_call)) {
    list.refuse("ends with the assistant's, which a constrained reply cannot go on from");
  }
}

}  // namespace thimble::tools
