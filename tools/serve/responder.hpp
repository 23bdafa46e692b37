// Writes one reply in OpenAI's shapes: whole, or as a stream of chunks.
#pragma once

#include "tools/serve/http.hpp"
#include "tools/serve/request.hpp"

namespace thimble::tools {

HttpResponse json_response(const json::value& body, unsigned status = 200);
HttpResponse error_response(const ApiError& error);

class Responder {
 public:
  // `task` outlives it.
  Responder(const Task& task, const std::string& model, std::shared_ptr<Exchange> exchange);

  // The prompt was accepted.
  void start();
  // True if the response has ended.
  bool add(const Step& step);
  void fail(const ApiError& error);

  [[nodiscard]] bool is_client_gone() const { return exchange_->is_gone(); }

 private:
  struct Call {
    std::string id, name, arguments;
  };

  void add_delta(const char* key, const json::value& value);
  void add_to_call(json::object call);
  void finish(const Step& last);
  // With the tokens that have not been sent yet. `content` is a message, a delta or a text.
  json::object envelope(const json::value& content, const char* finish_reason);
  [[nodiscard]] json::object whole_message() const;
  void send(const json::value& chunk) { exchange_->send_event(json_text(chunk)); }

  const Task& task_;
  std::shared_ptr<Exchange> exchange_;
  json::object head_;
  bool is_streaming_ = false;
  bool has_begun_ = false;
  std::string thought_;
  std::string answer_;
  std::vector<Call> calls_;
  json::array tokens_;
};

}  // namespace thimble::tools
