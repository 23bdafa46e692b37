// Follows one reply, step by step, and has a subclass write its parts in the shapes of one API.
#pragma once

#include "tools/serve/json_response.hpp"
#include "tools/serve/logprobs.hpp"
#include "tools/serve/task.hpp"

namespace thimble::tools {

class Responder {
 public:
  // `task` outlives it.
  Responder(const Task& task, std::shared_ptr<Exchange> exchange)
      : task_(task), exchange_(std::move(exchange)) {}
  Responder(const Responder&) = delete;
  Responder& operator=(const Responder&) = delete;
  virtual ~Responder() = default;

  // The prompt was accepted.
  void start();
  // True if the response has ended with this step.
  bool add(const Step& step);
  void fail(const ApiError& error);

  [[nodiscard]] bool is_client_gone() const { return exchange_->is_gone(); }

 protected:
  [[nodiscard]] const Task& task() const { return task_; }
  [[nodiscard]] uint32_t thought_tokens() const { return thought_tokens_; }
  // The tokens that were drawn since the last call, if the request asks for them.
  json::array take_token_ids() { return std::exchange(token_ids_, json::array()); }

  // Our own fields: how the reply ended and how sure it is, and what became of its prompt.
  void describe_ending(const Step& last, json::object& fields) const;
  void describe_prompt(const Step& last, json::object& fields) const;
  // Whether a limit or a loop ended the reply before the model did.
  static bool is_cut_short(const Step& last);

  void respond(const json::value& body) { exchange_->respond(json_response(body)); }
  void send(std::string_view data, std::string_view event_name = {}) {
    exchange_->send_event(data, event_name);
  }

 private:
  virtual void begin_stream() = 0;
  virtual void add_thought(std::string_view piece) = 0;
  virtual void add_answer(std::string_view piece, std::span<const ScoredToken> tokens) = 0;
  virtual void add_call(const std::string& name) = 0;
  virtual void add_arguments(std::string_view piece) = 0;
  // Responds, or sends the stream's last events.
  virtual void finish(const Step& last) = 0;
  virtual void fail_stream(const ApiError& error) = 0;

  const Task& task_;
  std::shared_ptr<Exchange> exchange_;
  bool has_stream_ = false;
  AnswerTokens answer_tokens_;
  json::array token_ids_;
  uint32_t thought_tokens_ = 0;
  uint32_t call_count_ = 0;
};

// That of the task's API.
std::unique_ptr<Responder> make_responder(const Task& task, const std::string& model_name,
                                          std::shared_ptr<Exchange> exchange);

}  // namespace thimble::tools
