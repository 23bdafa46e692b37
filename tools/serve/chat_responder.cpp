#include "tools/serve/chat_responder.hpp"

#include <ctime>

#include "tools/util/characters.hpp"

namespace thimble::tools {
namespace {

json::object call_of(std::string_view id, std::string_view name, std::string_view arguments) {
  return {{"id", id},
          {"type", "function"},
          {"function", json::object{{"name", name}, {"arguments", arguments}}}};
}

size_t prompt_characters(const Task& completion) {
  if (const auto* text = std::get_if<std::string>(&completion.prompt))
    return count_characters(*text);
  size_t count = 0;
  for (const Token token : std::get<std::vector<Token>>(completion.prompt)) {
    count += count_characters(token_bytes(*completion.model, token));
  }
  return count;
}

}  // namespace

ChatResponder::ChatResponder(const Task& task, const std::string& model_name,
                             std::shared_ptr<Exchange> exchange)
    : Responder(task, std::move(exchange)) {
  const char* chat_object = task.streams ? "chat.completion.chunk" : "chat.completion";
  head_ = {{"id", new_id(is_chat() ? "chatcmpl-" : "cmpl-")},
           {"object", is_chat() ? chat_object : "text_completion"},
           {"created", std::time(nullptr)},
           {"model", model_name}};
  if (!is_chat() && task.request.logprobs) text_offset_ = prompt_characters(task);
}

json::object ChatResponder::choice_of(json::value content) {
  const char* chat_key = task().streams ? "delta" : "message";
  json::object choice = {{"index", 0},
                         {is_chat() ? chat_key : "text", std::move(content)},
                         {"logprobs", nullptr},
                         {"finish_reason", nullptr}};
  if (task().returns_tokens) choice["token_ids"] = take_token_ids();
  const std::vector<ScoredToken> tokens = std::exchange(unsent_tokens_, {});
  if (task().request.logprobs && (!task().streams || !tokens.empty())) {
    choice["logprobs"] = is_chat()
                             ? json::object{{"content", logprob_list(tokens)}, {"refusal", nullptr}}
                             : logprob_columns(tokens, text_offset_);
  }
  return choice;
}

json::object ChatResponder::envelope(json::object choice) {
  json::object whole = head_;
  if (!std::exchange(has_begun_, true)) whole.insert(task().preface.begin(), task().preface.end());
  whole["choices"].emplace_array().emplace_back(std::move(choice));
  if (task().streams && task().streams_usage) whole["usage"] = nullptr;
  return whole;
}

void ChatResponder::send_delta(json::value delta) {
  if (task().streams) send(json_text(envelope(choice_of(std::move(delta)))));
}

void ChatResponder::send_call_delta(json::object call) {
  call["index"] = calls_.size() - 1;
  json::object delta;
  delta["tool_calls"].emplace_array().emplace_back(std::move(call));
  send_delta(std::move(delta));
}

void ChatResponder::begin_stream() {
  if (is_chat()) send_delta(json::object{{"role", "assistant"}, {"content", ""}});
}

void ChatResponder::add_thought(std::string_view piece) {
  thought_ += piece;
  send_delta(json::object{{"reasoning_content", piece}});
}

void ChatResponder::add_answer(std::string_view piece, std::span<const ScoredToken> tokens) {
  answer_ += piece;
  unsent_tokens_.insert(unsent_tokens_.end(), tokens.begin(), tokens.end());
  if (is_chat()) {
    send_delta(json::object{{"content", piece}});
  } else {
    send_delta(json::string(piece));
  }
}

void ChatResponder::add_call(const std::string& name) {
  calls_.push_back({new_id("call_"), name});
  send_call_delta(call_of(calls_.back().id, name, ""));
}

void ChatResponder::add_arguments(std::string_view piece) {
  calls_.back().arguments += piece;
  json::object call;
  call["function"].emplace_object()["arguments"] = piece;
  send_call_delta(std::move(call));
}

json::object ChatResponder::whole_message() const {
  json::object message = {{"role", "assistant"}, {"content", answer_}, {"refusal", nullptr}};
  if (!thought_.empty()) message["reasoning_content"] = thought_;
  if (calls_.empty()) return message;
  if (answer_.empty()) message["content"] = nullptr;
  json::array& calls = message["tool_calls"].emplace_array();
  for (const Call& call : calls_) calls.emplace_back(call_of(call.id, call.name, call.arguments));
  return message;
}

json::object ChatResponder::usage_of(const Step& last) const {
  return {{"prompt_tokens", last.prompt_tokens},
          {"completion_tokens", last.generated_tokens},
          {"total_tokens", last.prompt_tokens + last.generated_tokens},
          {"prompt_tokens_details", json::object{{"cached_tokens", last.reused_tokens}}},
          {"completion_tokens_details", json::object{{"reasoning_tokens", thought_tokens()}}}};
}

void ChatResponder::finish(const Step& last) {
  const bool streams = task().streams;
  json::value content = json::string(streams ? "" : answer_);
  if (is_chat()) content = streams ? json::object() : whole_message();
  json::object choice = choice_of(std::move(content));
  // Clients take no other values here. `stop_reason` tells the rest apart.
  const char* whole_reason = calls_.empty() ? "stop" : "tool_calls";
  choice["finish_reason"] = is_cut_short(last) ? "length" : whole_reason;
  describe_ending(last, choice);
  json::object body = envelope(std::move(choice));
  describe_prompt(last, body);
  if (!streams) {
    body["usage"] = usage_of(last);
    respond(body);
    return;
  }
  send(json_text(body));
  if (task().streams_usage) {
    body = head_;
    body["choices"].emplace_array();
    body["usage"] = usage_of(last);
    send(json_text(body));
  }
  send("[DONE]");
}

void ChatResponder::fail_stream(const ApiError& error) { send(json_text(error_body(error))); }

}  // namespace thimble::tools
