#include "tools/python/native/reply.hpp"

#include <algorithm>

namespace thimble::python {

Reply::Reply(std::shared_ptr<LanguageModel> model, RequestSpec spec)
    : model_(std::move(model)), spec_(std::move(spec)) {
  const auto lock = model_->lock_open();
  const Request request = make_request();
  seat_ = model_->take_seat();
  try {
    start(request);
  } catch (const std::exception&) {
    model_->give_back(seat_);
    throw;
  }
}

Request Reply::make_request() {
  Request request;
  check(Status::of(thimble_request_defaults, model_->get(), &request));
  request.max_tokens = spec_.max_tokens.value_or(request.max_tokens);
  request.temperature = spec_.temperature.value_or(request.temperature);
  request.top_k = spec_.top_k.value_or(request.top_k);
  request.top_p = spec_.top_p.value_or(request.top_p);
  request.min_p = spec_.min_p.value_or(request.min_p);
  request.repetition_penalty = spec_.repetition_penalty.value_or(request.repetition_penalty);
  request.presence_penalty = spec_.presence_penalty;
  request.frequency_penalty = spec_.frequency_penalty;
  request.seed = spec_.seed;
  if (spec_.thinking) {
    request.thinking = *spec_.thinking ? THIMBLE_THINKING_ON : THIMBLE_THINKING_OFF;
  }
  request.drop_old_turns = spec_.drop_old_turns;
  request.reserve_tokens = spec_.drop_old_turns ? THIMBLE_RESERVE_SHARE : 0;
  request.allow_loops = spec_.allow_loops;
  request.will_resume = spec_.will_resume ? 1 : 0;
  request.logprobs = spec_.logprobs;
  request.top_logprobs = spec_.top_logprobs;
  request.must_call = spec_.must_call;
  if (spec_.grammar) {
    request.grammar = spec_.grammar->words;
    request.grammar_words = spec_.grammar->count;
  }

  for (const std::string& text : spec_.stop) stop_.push_back(c_string(text, "a stop string"));
  request.stop = stop_.data();
  request.stop_count = static_cast<uint32_t>(stop_.size());

  for (const auto& [token, bias] : spec_.logit_bias) bias_.push_back({token, bias});
  request.logit_bias = bias_.data();
  request.logit_bias_count = bias_.size();

  for (const std::string& text : spec_.choices) choices_.push_back(c_string(text, "a choice"));
  choice_probabilities_.resize(choices_.size());
  request.choices = choices_.data();
  request.choice_count = choices_.size();
  request.choice_probabilities = choice_probabilities_.data();

  for (const ToolSpec& tool : spec_.tools) {
    const bool is_described = !tool.description.empty();
    tools_.push_back(
        {.name = c_string(tool.name, "a tool's name"),
         .description = is_described ? c_string(tool.description, "a tool's docstring") : nullptr,
         .parameters = c_string(tool.parameters, "a tool's schema"),
         .grammar = tool.grammar ? tool.grammar->words : nullptr,
         .grammar_words = tool.grammar ? tool.grammar->count : 0,
         .is_disabled = !spec_.may_call});
  }
  request.tools = tools_.data();
  request.tool_count = tools_.size();
  return request;
}

void Reply::start(const Request& request) const {
  thimble_session* session = seat_->session;
  if (spec_.saved) {
    return check(Status::of(thimble_session_resume, session, spec_.saved->data(),
                            spec_.saved->size(), &request));
  }
  if (spec_.raw) {
    if (spec_.messages.size() != 1) throw std::invalid_argument("a raw prompt is one text");
    const std::string& text = spec_.messages[0].second;
    return check(
        Status::of(thimble_session_start_text, session, text.data(), text.size(), &request));
  }
  std::vector<Message> chat;
  chat.reserve(spec_.messages.size());
  for (const auto& [role, text] : spec_.messages) chat.push_back(message(role, text));
  check(Status::of(thimble_session_start_chat, session, chat.data(), chat.size(), &request));
}

Made Reply::step() {
  const auto lock = model_->lock_open();
  if (seat_ == nullptr) throw Error("the reply has ended, or was closed");
  Step step;
  check(Status::of(thimble_session_step, seat_->session, &step));
  Made made = {.stop = step.stop,
               .answer = {step.answer, step.answer_size},
               .thought = {step.thought, step.thought_size},
               .logprob = step.reply_logprob,
               .prompt_tokens = step.prompt_tokens,
               .reused_tokens = step.reused_tokens,
               .generated_tokens = step.generated_tokens,
               .dropped_messages = step.dropped_messages,
               .skipped_bytes = step.skipped_bytes};
  if (step.has_token && spec_.logprobs) {
    made.scored.push_back(scored(step.token, step.logprob));
    for (const thimble_logprob& other : std::span(step.top_logprobs, step.top_logprob_count)) {
      made.scored.push_back(scored(other.token, other.logprob));
    }
  }
  if (step.stop == THIMBLE_STOP_NONE) return made;

  made.calls = whole_calls(step.call_count);
  made.choice_probabilities = choice_probabilities_;
  made.choice = step.choice;
  if (std::string saved; save_into(saved).ok()) saved_at_end_ = std::move(saved);
  model_->give_back(std::exchange(seat_, nullptr));
  return made;
}

ScoredToken Reply::scored(Token token, float logprob) const {
  const char* bytes = nullptr;
  size_t size = 0;
  check(Status::of(thimble_token_bytes, model_->get(), token, &bytes, &size));
  return {token, {bytes, size}, logprob};
}

std::vector<std::string> Reply::whole_calls(uint32_t count) const {
  std::vector<std::string> calls;
  std::string buffer(1024, '\0');
  while (calls.size() < count) {
    Sized<thimble_call> call;
    const Status status =
        Status::of(thimble_session_call, seat_->session, static_cast<uint32_t>(calls.size()),
                   buffer.data(), buffer.size(), &call);
    const bool is_cut_short =
        status.status == THIMBLE_INVALID_ARGUMENT && calls.size() + 1 == count;
    if (is_cut_short) break;
    if (status.status == THIMBLE_BUFFER_TOO_SMALL) {
      buffer.resize(2 * buffer.size());
      continue;
    }
    check(status);
    calls.emplace_back(call.message.text, call.message.size);
  }
  return calls;
}

Status Reply::save_into(std::string& saved) const {
  size_t size = 0;
  thimble_session_save_reply(seat_->session, nullptr, 0, &size, nullptr);
  saved.resize(size);
  return Status::of(thimble_session_save_reply, seat_->session, saved.data(), saved.size(), &size);
}

std::string Reply::save() {
  const auto lock = model_->lock_open();
  if (saved_at_end_) return *saved_at_end_;
  if (seat_ == nullptr) throw Error("the reply was closed, so it cannot be saved");
  std::string saved;
  check(save_into(saved));
  return saved;
}

}  // namespace thimble::python
