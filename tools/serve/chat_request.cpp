// The fields of /v1/chat/completions and /v1/completions.
#include <algorithm>

#include "tools/serve/transcript.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kCompletionTokens = 16;  // OpenAI's default

void add_assistant_message(const JsonView& message, Transcript& transcript) {
  transcript.begin_reply();
  transcript.add_thought(message["reasoning_content"].string_or(""));
  if (message["content"].present()) transcript.add_answer(content_text(message["content"]));
  for (const JsonView& call : at_most(THIMBLE_MAX_TOOLS, message["tool_calls"])) {
    transcript.add_call(call["id"], call["function"]);
  }
}

// Its `name` is left out, as the models' own templates leave it out.
void add_chat_message(const JsonView& message, Transcript& transcript) {
  const std::string_view role =
      one_of(message["role"], {"system", "developer", "user", "assistant", "tool"});
  for (const char* field : {"audio", "function_call"}) {
    if (message[field].present()) message[field].refuse("is not supported");
  }
  if (role == "assistant") {
    add_assistant_message(message, transcript);
  } else if (role == "tool") {
    transcript.add_result(message["tool_call_id"], content_text(message["content"]));
  } else if (role == "user") {
    transcript.add_user(content_text(message["content"]));
  } else {
    transcript.add_system(content_text(message["content"]));
  }
}

void read_prompt(JsonView prompt, Task& task) {
  if (prompt.is_array() && !prompt.get()->get_array().empty() &&
      !prompt.get()->get_array()[0].is_number()) {
    if (prompt.get()->get_array().size() > 1) prompt.refuse("must be one prompt, not a batch");
    prompt = prompt.items()[0];
  }
  if (!prompt.is_array()) {
    task.prompt = std::string(prompt.string());
    return;
  }
  auto& tokens = task.prompt.emplace<std::vector<Token>>();
  for (const json::value& token : prompt.get()->get_array()) {
    tokens.push_back(static_cast<Token>(JsonView(&token, "prompt's token").count()));
  }
}

}  // namespace

void read_chat_fields(const Reading& reading) {
  Parameters& given = reading.given;
  reading.task.returns_tokens = given["return_token_ids"].flag(false);
  reading.task.request.logprobs = given["logprobs"].flag(false);
  read_top_logprobs(reading, given["top_logprobs"]);
  read_length_limit(reading, given["max_tokens"]);
  read_length_limit(reading, given["max_completion_tokens"]);
  read_verbosity(given["verbosity"]);
  read_thinking(reading, given["reasoning_effort"]);
  read_tools(reading);
  read_answer_form(reading, given["response_format"]);

  const JsonView list = given["messages"];
  const std::vector<JsonView> messages = at_most(kMostMessages, list);
  if (messages.empty()) list.refuse("must have at least one message");
  Transcript transcript(reading);
  for (const JsonView& message : messages) add_chat_message(message, transcript);
  transcript.finish(list);
}

void read_completion_fields(const Reading& reading) {
  Parameters& given = reading.given;
  Request& request = reading.task.request;
  reading.task.returns_tokens = given["return_token_ids"].flag(false);
  // Here it is how many of the likeliest tokens to give, but some clients send a chat's two fields.
  if (const JsonView logprobs = given["logprobs"]; logprobs.present()) {
    const bool is_count = !logprobs.get()->is_bool();
    request.logprobs = is_count || logprobs.flag(false);
    if (is_count) read_top_logprobs(reading, logprobs);
  }
  read_top_logprobs(reading, given["top_logprobs"]);
  read_length_limit(reading, given["max_tokens"]);
  if (!given["max_tokens"].present()) {
    request.max_tokens = std::min(request.max_tokens, kCompletionTokens);
  }
  read_answer_form(reading, given["response_format"]);
  read_prompt(given["prompt"], reading.task);
}

}  // namespace thimble::tools
