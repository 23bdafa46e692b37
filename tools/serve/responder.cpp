#include "tools/serve/responder.hpp"

#include "tools/serve/chat_responder.hpp"
#include "tools/serve/responses_responder.hpp"

namespace thimble::tools {

std::unique_ptr<Responder> make_responder(const Task& task, const std::string& model_name,
                                          std::shared_ptr<Exchange> exchange) {
  if (task.api == Api::kResponses) {
    return std::make_unique<ResponsesResponder>(task, model_name, std::move(exchange));
  }
  return std::make_unique<ChatResponder>(task, model_name, std::move(exchange));
}

void Responder::start() {
  has_stream_ = task_.streams;
  if (!has_stream_) return;
  exchange_->open_stream();
  begin_stream();
}

bool Responder::add(const Step& step) {
  if (step.has_token && task_.returns_tokens) token_ids_.emplace_back(step.token);
  std::vector<ScoredToken> tokens;
  if (task_.request.logprobs && task_.model != nullptr) {
    tokens = answer_tokens_.add(*task_.model, step);
  }
  if (step.thought_size > 0) {
    thought_tokens_ = step.generated_tokens;
    add_thought(thought_of(step));
  }
  if (step.answer_size > 0) add_answer(answer_of(step), tokens);
  if (step.call_count > call_count_) {
    call_count_ = step.call_count;
    add_call(task_.tools[step.tool].name);
  }
  if (step.arguments_size > 0) add_arguments(arguments_of(step));
  if (step.stop == THIMBLE_STOP_NONE) return false;
  finish(step);
  if (has_stream_) exchange_->close_stream();
  return true;
}

void Responder::fail(const ApiError& error) {
  if (has_stream_) {
    fail_stream(error);
    exchange_->close_stream();
  } else {
    exchange_->respond(error_response(error));
  }
}

bool Responder::is_cut_short(const Step& last) {
  return last.stop == THIMBLE_STOP_LENGTH || last.stop == THIMBLE_STOP_CONTEXT ||
         last.stop == THIMBLE_STOP_LOOP;
}

void Responder::describe_ending(const Step& last, json::object& fields) const {
  fields["stop_reason"] = thimble_stop_name(last.stop);
  if (task_.request.logprobs && last.generated_tokens > 0) {
    fields["reply_logprob"] = last.reply_logprob;
  }
  if (task_.choices.empty()) return;
  json::object& shares = fields["choice_probabilities"].emplace_object();
  for (size_t i = 0; i < task_.choices.size(); ++i) {
    shares[task_.choices[i]] = static_cast<double>(task_.choice_probabilities[i]);
  }
}

void Responder::describe_prompt(const Step& last, json::object& fields) const {
  if (task_.request.drop_old_turns) fields["dropped_messages"] = last.dropped_messages;
  if (last.skipped_bytes > 0) fields["skipped_bytes"] = last.skipped_bytes;
}

}  // namespace thimble::tools
