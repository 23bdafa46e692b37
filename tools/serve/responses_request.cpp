// The fields of /v1/responses. Nothing is stored, so each request brings its whole conversation.
#include <algorithm>

#include "tools/serve/transcript.hpp"

namespace thimble::tools {
namespace {

constexpr const char* kNothingIsStored =
    "is not supported, as this server stores nothing: send the whole conversation in input";

void add_message_item(const JsonView& message, Transcript& transcript) {
  const std::string_view role =
      one_of(message["role"], {"system", "developer", "user", "assistant"});
  std::string text = content_text(message["content"]);
  if (role == "assistant") {
    transcript.add_answer(text);
  } else if (role == "user") {
    transcript.add_user(std::move(text));
  } else {
    transcript.add_system(text);
  }
}

std::string reasoning_text(const JsonView& item) {
  for (const char* field : {"content", "summary"}) {
    std::string text = item[field].present() ? content_text(item[field]) : "";
    if (!text.empty()) return text;
  }
  return {};
}

void add_item(const JsonView& item, Transcript& transcript) {
  const bool is_only_an_id = item["id"].present() && !item["role"].present();
  const std::string_view type =
      item["type"].string_or(is_only_an_id ? "item_reference" : "message");
  if (type == "message") {
    add_message_item(item, transcript);
  } else if (type == "reasoning") {
    transcript.add_thought(reasoning_text(item));
  } else if (type == "function_call") {
    transcript.add_call(item["call_id"], item);
  } else if (type == "function_call_output") {
    transcript.add_result(item["call_id"], content_text(item["output"]));
  } else if (type == "item_reference") {
    item.refuse(join("is a reference, which ", kNothingIsStored));
  } else {
    one_of(item["type"], {"message", "reasoning", "function_call", "function_call_output"});
  }
}

void read_input(const Reading& reading) {
  Transcript transcript(reading);
  const std::string_view instructions = reading.given["instructions"].string_or("");
  if (!instructions.empty()) transcript.add_system(instructions);
  const JsonView input = reading.given["input"];
  if (input.is_string()) {
    transcript.add_user(std::string(input.string()));
  } else {
    for (const JsonView& item : at_most(kMostMessages, input)) add_item(item, transcript);
  }
  transcript.finish(input);
}

// A response repeats its request's settings.
json::object settings_of(const Reading& reading) {
  const Request& request = reading.task.request;
  json::object settings = {{"instructions", nullptr},
                           {"max_output_tokens", nullptr},
                           {"metadata", json::object()},
                           {"parallel_tool_calls", true},
                           {"reasoning", nullptr},
                           {"temperature", request.temperature},
                           {"text", json::object{{"format", json::object{{"type", "text"}}}}},
                           {"tool_choice", "auto"},
                           {"tools", json::array()},
                           {"top_logprobs", 0},
                           {"top_p", request.top_p > 0 ? request.top_p : 1},
                           {"truncation", request.drop_old_turns ? "auto" : "disabled"},
                           {"user", nullptr}};
  for (auto& setting : settings) {
    const JsonView given = reading.given[setting.key()];
    if (given.present()) setting.value() = *given.get();
  }
  settings["store"] = false;
  return settings;
}

}  // namespace

void read_responses_fields(const Reading& reading) {
  Parameters& given = reading.given;
  Task& task = reading.task;
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (!given[name].present()) continue;
    throw ApiError(400, "unsupported_parameter", join(name, ' ', kNothingIsStored), name);
  }
  if (given["truncation"].present()) {
    task.request.drop_old_turns = one_of(given["truncation"], {"auto", "disabled"}) == "auto";
  }
  // All else that can be included is of hosted tools, or is an encrypted copy of the thought.
  for (const JsonView& extra : at_most(64, given["include"])) {
    task.request.logprobs |= extra.string() == "message.output_text.logprobs";
  }
  read_top_logprobs(reading, given["top_logprobs"]);
  read_length_limit(reading, given["max_output_tokens"]);
  read_verbosity(given["text"]["verbosity"]);
  read_thinking(reading, given["reasoning"]["effort"]);
  task.thinks_in_summary = given["reasoning"]["summary"].present();
  read_tools(reading);
  read_answer_form(reading, given["text"]["format"]);
  read_input(reading);
  task.preface = settings_of(reading);
}

}  // namespace thimble::tools
