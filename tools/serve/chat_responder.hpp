// Writes a reply for /v1/chat/completions or /v1/completions: whole, or as a stream of chunks.
#pragma once

#include "tools/serve/responder.hpp"

namespace thimble::tools {

class ChatResponder final : public Responder {
 public:
  ChatResponder(const Task& task, const std::string& model_name,
                std::shared_ptr<Exchange> exchange);

 private:
  struct Call {
    std::string id, name, arguments;
  };

  void begin_stream() override;
  void add_thought(std::string_view piece) override;
  void add_answer(std::string_view piece, std::span<const ScoredToken> tokens) override;
  void add_call(const std::string& name) override;
  void add_arguments(std::string_view piece) override;
  void finish(const Step& last) override;
  void fail_stream(const ApiError& error) override;

  [[nodiscard]] bool is_chat() const { return task().api == Api::kChat; }
  // With the tokens that have not been sent yet. `content` is a message, a delta or a text.
  json::object choice_of(json::value content);
  json::object envelope(json::object choice);
  void send_delta(json::value delta);
  void send_call_delta(json::object call);
  [[nodiscard]] json::object whole_message() const;
  [[nodiscard]] json::object usage_of(const Step& last) const;

  json::object head_;
  bool has_begun_ = false;
  std::string thought_;
  std::string answer_;
  std::vector<Call> calls_;
  std::vector<ScoredToken> unsent_tokens_;
  size_t text_offset_ = 0;
};

}  // namespace thimble::tools
