#include "tools/serve/responder.hpp"

#include <ctime>
#include <random>

#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

constexpr const char* kRetrySeconds = "1";

std::string new_id(const char* prefix) {
  std::random_device random;
  return prefix + hex(uint64_t{random()} << 32U | random(), 16);
}

json::value error_body(const ApiError& error) {
  json::value param;
  if (!error.param.empty()) param = error.param;
  return json::object{
      {"error",
       json::object{{"message", error.what()},
                    {"type", error.status >= 500 ? "server_error" : "invalid_request_error"},
                    {"param", param},
                    {"code", error.code}}}};
}

json::object usage_of(const Step& last) {
  return {{"prompt_tokens", last.prompt_tokens},
          {"completion_tokens", last.generated_tokens},
          {"total_tokens", last.prompt_tokens + last.generated_tokens},
          {"prompt_tokens_details", json::object{{"cached_tokens", last.reused_tokens}}}};
}

json::object call_of(std::string_view id, std::string_view name, std::string_view arguments) {
  return {{"id", id},
          {"type", "function"},
          {"function", json::object{{"name", name}, {"arguments", arguments}}}};
}

}  // namespace

HttpResponse json_response(const json::value& body, unsigned status) {
  HttpResponse response{status, "application/json", json_text(body) + '\n'};
  if (status == 503) response.headers.emplace_back("Retry-After", kRetrySeconds);
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

HttpResponse error_response(const ApiError& error) {
  return json_response(error_body(error), error.status);
}

Responder::Responder(const Task& task, const std::string& model, std::shared_ptr<Exchange> exchange)
    : task_(task), exchange_(std::move(exchange)) {
  const char* chat_object = task.streams ? "chat.completion.chunk" : "chat.completion";
  head_ = {{"id", new_id(task.is_chat() ? "chatcmpl-" : "cmpl-")},
           {"object", task.is_chat() ? chat_object : "text_completion"},
           {"created", std::time(nullptr)},
           {"model", model}};
}

void Responder::start() {
  is_streaming_ = task_.streams;
  if (!is_streaming_) return;
  exchange_->open_stream();
  if (task_.is_chat())
    send(envelope(json::object{{"role", "assistant"}, {"content", ""}}, nullptr));
}

json::object Responder::envelope(const json::value& content, const char* finish_reason) {
  const char* chat_key = is_streaming_ ? "delta" : "message";
  json::object choice = {{"index", 0},
                         {task_.is_chat() ? chat_key : "text", content},
                         {"logprobs", nullptr},
                         {"finish_reason", nullptr}};
  if (finish_reason != nullptr) choice["finish_reason"] = finish_reason;
  if (task_.returns_tokens) choice["token_ids"] = std::exchange(tokens_, json::array());
  json::object whole = head_;
  if (!std::exchange(has_begun_, true)) whole.insert(task_.preface.begin(), task_.preface.end());
  whole["choices"].emplace_array().emplace_back(std::move(choice));
  if (is_streaming_ && task_.streams_usage) whole["usage"] = nullptr;
  return whole;
}

bool Responder::add(const Step& step) {
  if (step.has_token && task_.returns_tokens) tokens_.emplace_back(step.token);
  if (const std::string_view thought(step.thought, step.thought_size); !thought.empty()) {
    thought_ += thought;
    add_delta("reasoning_content", json::string(thought));
  }
  if (const std::string_view answer(step.answer, step.answer_size); !answer.empty()) {
    answer_ += answer;
    add_delta("content", json::string(answer));
  }
  if (step.call_count > calls_.size()) {
    calls_.push_back({new_id("call_"), task_.tools[step.tool].name});
    add_to_call(call_of(calls_.back().id, calls_.back().name, ""));
  }
  if (const std::string_view piece(step.arguments, step.arguments_size); !piece.empty()) {
    calls_.back().arguments += piece;
    add_to_call({{"function", json::object{{"arguments", piece}}}});
  }
  if (step.stop == THIMBLE_STOP_NONE) return false;
  finish(step);
  return true;
}

void Responder::add_delta(const char* key, const json::value& value) {
  if (!is_streaming_) return;
  send(envelope(task_.is_chat() ? json::value(json::object{{key, value}}) : value, nullptr));
}

void Responder::add_to_call(json::object call) {
  call["index"] = calls_.size() - 1;
  json::array calls;
  calls.emplace_back(std::move(call));
  add_delta("tool_calls", calls);
}

json::object Responder::whole_message() const {
  json::object message = {{"role", "assistant"}, {"content", answer_}, {"refusal", nullptr}};
  if (!thought_.empty()) message["reasoning_content"] = thought_;
  if (calls_.empty()) return message;
  if (answer_.empty()) message["content"] = nullptr;
  json::array& calls = message["tool_calls"].emplace_array();
  for (const Call& call : calls_) calls.emplace_back(call_of(call.id, call.name, call.arguments));
  return message;
}

void Responder::finish(const Step& last) {
  const char* reason = last.stop == THIMBLE_STOP_CALLS ? "tool_calls" : "stop";
  if (last.stop == THIMBLE_STOP_LENGTH || last.stop == THIMBLE_STOP_CONTEXT) reason = "length";
  json::value content = json::string(is_streaming_ ? "" : answer_);
  if (task_.is_chat()) content = is_streaming_ ? json::object() : whole_message();
  json::object body = envelope(content, reason);
  if (task_.request.drop_old_turns) body["dropped_messages"] = last.dropped_messages;
  if (last.skipped_bytes > 0) body["skipped_bytes"] = last.skipped_bytes;
  if (!is_streaming_) {
    body["usage"] = usage_of(last);
    exchange_->respond(json_response(body));
    return;
  }
  send(body);
  if (task_.streams_usage) {
    body = head_;
    body["choices"].emplace_array();
    body["usage"] = usage_of(last);
    send(body);
  }
  exchange_->send_event("[DONE]");
  exchange_->close_stream();
}

void Responder::fail(const ApiError& error) {
  if (!is_streaming_) {
    exchange_->respond(error_response(error));
    return;
  }
  send(error_body(error));
  exchange_->close_stream();
}

}  // namespace thimble::tools
