#include "tools/serve/task.hpp"

#include <algorithm>

namespace thimble::tools {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> texts(strings.size());
  std::ranges::transform(strings, texts.begin(), &std::string::c_str);
  return texts;
}

const char* null_if_empty(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }
const uint32_t* null_if_empty(const GrammarWords& table) {
  return table.empty() ? nullptr : table.data();
}

}  // namespace

const char* Task::prompt_name() const {
  if (api == Api::kResponses) return "input";
  return api == Api::kChat ? "messages" : "prompt";
}

Status Task::start(const Session& session) {
  Request whole = request;
  const std::vector<const char*> stop_texts = c_strings(stops);
  whole.stop = stop_texts.data();
  whole.stop_count = static_cast<uint32_t>(stop_texts.size());
  whole.grammar = null_if_empty(tables.answer);
  whole.grammar_words = tables.answer.size();
  if (!biases.empty()) {
    whole.logit_bias = biases.data();
    whole.logit_bias_count = biases.size();
  }

  for (size_t i = 0; i < tools.size(); ++i) {
    const Tool& tool = tools[i];
    declared_tools.push_back({tool.name.c_str(), null_if_empty(tool.description),
                              null_if_empty(tool.parameters), null_if_empty(tables.arguments[i]),
                              tables.arguments[i].size(), tool.is_disabled});
  }
  whole.tools = declared_tools.data();
  whole.tool_count = declared_tools.size();

  choice_texts = c_strings(choices);
  choice_probabilities.resize(choices.size());
  whole.choices = choice_texts.data();
  whole.choice_count = choice_texts.size();
  whole.choice_probabilities = choice_probabilities.data();

  if (const auto* text = std::get_if<std::string>(&prompt)) return session.start(*text, whole);
  if (const auto* ids = std::get_if<std::vector<Token>>(&prompt)) return session.start(*ids, whole);
  std::vector<Message> messages;
  for (const Turn& turn : std::get<Chat>(prompt)) messages.push_back(message(turn.role, turn.text));
  return session.start(messages, whole);
}

// Only the runtime knows how a model is shown its tools, so it renders a short chat both ways.
uint64_t Task::count_tool_tokens(const Session& session) const {
  std::vector<Message> chat = {message(THIMBLE_ROLE_USER, "Hi")};
  if (const Turn& first = std::get<Chat>(prompt).front(); first.role == THIMBLE_ROLE_SYSTEM) {
    chat.insert(chat.begin(), message(first.role, first.text));
  }
  Request probe;
  probe.thinking = request.thinking;
  const auto count = [&]() -> uint64_t {
    const Status status = session.start(chat, probe);
    if (status.ok()) return session.tokens().size();
    return status.status == THIMBLE_CONTEXT_FULL ? status.needed : 0;
  };
  const uint64_t without = count();
  probe.tools = declared_tools.data();
  probe.tool_count = declared_tools.size();
  const uint64_t with = count();
  return with - std::min(with, without);
}

}  // namespace thimble::tools
