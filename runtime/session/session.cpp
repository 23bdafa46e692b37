#include "runtime/session/session.hpp"

#include <algorithm>
#include <utility>

#include "runtime/base/utf8.hpp"
#include "runtime/chat/chat.hpp"
#include "runtime/forward/device.hpp"
#include "runtime/kv/pinning.hpp"
#include "runtime/session/saved_reply.hpp"

namespace thimble::core {

Status Session::check(const thimble_request& request) const {
  if (!is_open()) return invalid("the session is closed");
  if (request.logits != nullptr && request.logits_rows == 0) return invalid("logits_rows is 0");
  if (request.thinking < THIMBLE_THINKING_DEFAULT || request.thinking > THIMBLE_THINKING_OFF) {
    return invalid("thinking is not default, on or off");
  }
  THIMBLE_TRY(settle_device(engine_->machine));
  THIMBLE_TRY(Ballot::check(engine_->model(), request));
  return Reply::check(engine_->model(), request);
}

Status Session::check_without_chat(const thimble_request& request) const {
  return request.tool_count == 0 ? check(request) : invalid("only a chat can have tools");
}

Status Session::check(std::span<const Token> tokens) const {
  const uint32_t vocabulary = engine_->model().shape.vocabulary;
  for (const Token token : tokens) {
    if (token >= vocabulary) {
      return {THIMBLE_INVALID_ARGUMENT, "a token is outside the vocabulary", token + uint64_t{1},
              vocabulary};
    }
  }
  return {};
}

Status Session::check_length(size_t tokens) const {
  if (tokens == 0) return invalid("the prompt is empty");
  if (tokens <= chain_.context()) return {};
  return {THIMBLE_CONTEXT_FULL, "the prompt has more tokens than the context", tokens,
          chain_.context()};
}

Status Session::check_no_proposal() const {
  if (proposal_start_ == kNoProposal) return {};
  return invalid("the session's proposed tokens have to be accepted or taken back first");
}

TokenSink Session::restart() {
  phase_ = Phase::kIdle;
  evaluated_ = 0;
  proposal_start_ = kNoProposal;
  chosen_ = {};
  held_back_ = {};
  drop_run();
  return {chain_.restart()};
}

Status Session::begin(const TokenSink& prompt, const thimble_request& request, Opening opening) {
  THIMBLE_TRY(check_length(prompt.count));
  ballot_ = Ballot(request, opening.after_space);
  THIMBLE_TRY(check_choices_fit(ballot_, prompt.count));
  const Model& model = engine_->model();
  const auto length = static_cast<uint32_t>(prompt.count);
  chain_.set_length(length);
  chain_.set_owner(request.cache_owner);
  request_ = request;
  request_.top_logprobs = std::min(request.top_logprobs, model.shape.vocabulary);
  request_.logprobs = request.logprobs || request.top_logprobs > 0;
  request_.allow_loops = request.allow_loops || request.ignore_end || !ballot_.is_empty();
  request_hash_ = request_hash(request);
  opening_ = opening;
  reply_.start(model, request, opening.start);
  if (opening.is_turn) reply_.open_turn(model.vocabulary);
  text_bytes_ = 0;
  delivered_ = {};
  drafter_ = {};
  may_draft_ = true;
  held_back_ = {};
  report_ = {};
  report_.prompt_tokens = length;
  report_.reused_tokens = chain_.position();
  report_.skipped_bytes = prompt.skipped_bytes;
  has_evaluated_ = false;
  phase_ = Phase::kReusing;
  plan_reuse();
  return {};
}

// The last token is always evaluated, for its logits, and so is any other whose logits are wanted.
void Session::plan_reuse() {
  const uint32_t last = chain_.length() - 1;
  uint32_t limit = request_.no_reuse ? 0 : last;
  if (request_.logits != nullptr) limit = std::min(limit, request_.logits_from);
  reuse_ = Reuse(limit, false);
  plan_checkpoints(0, last);
}

void Session::plan_checkpoints(uint32_t system_end, uint32_t messages_end) {
  checkpoints_ = {};
  if (!chain_.is_stateful() || request_.no_reuse) return;
  checkpoints_ = CheckpointPlan(chain_.length(), system_end, messages_end, request_.max_tokens > 0);
}

Status Session::start_tokens(std::span<const Token> tokens, const thimble_request& request) {
  THIMBLE_TRY(check_without_chat(request));
  THIMBLE_TRY(check(tokens));
  THIMBLE_TRY(check_length(tokens.size()));
  TokenSink prompt = restart();
  for (const Token token : tokens) prompt.add(token);
  return begin(prompt, request);
}

Status Session::start_text(std::string_view text, const thimble_request& request) {
  THIMBLE_TRY(check_without_chat(request));
  const Vocabulary& vocabulary = engine_->model().vocabulary;
  TokenSink prompt = restart();
  if (vocabulary.bos != kNoToken) {
    const bool spells_it_out =
        request.control_tokens && has_prefix(text, vocabulary.spelling(vocabulary.bos));
    if (!spells_it_out) prompt.add(vocabulary.bos);
    prompt.before_text = spells_it_out ? 0 : 1;
  }
  THIMBLE_TRY(engine_->tokenizer.encode(text, request.control_tokens, prompt));
  const bool after_space = request.choices != nullptr && settle_space(prompt, false);
  // After an empty prompt the reply is the whole text, so its first space is the dummy one.
  return begin(prompt, request, {{}, text.empty(), after_space});
}

Status Session::start_chat(std::span<const thimble_message> messages,
                           const thimble_request& request) {
  THIMBLE_TRY(check(request));
  thimble_thinking thinking = request.thinking;
  const bool has_choices = request.choices != nullptr;
  const bool is_constrained = request.grammar != nullptr || request.tool_count > 0 || has_choices;
  // A constrained reply has a thought only if the caller asks for one.
  if (has_choices || (is_constrained && thinking == THIMBLE_THINKING_DEFAULT)) {
    thinking = THIMBLE_THINKING_OFF;
  }
  const uint32_t context_to_fit = request.drop_old_turns ? chain_.context() : 0;
  const ChatOptions options{!request.no_reply,
                            thinking,
                            context_to_fit,
                            request.reserve_tokens,
                            request.max_tokens,
                            is_constrained && thinking != THIMBLE_THINKING_ON,
                            {request.tools, request.tool_count}};
  TokenSink prompt = restart();
  ChatOutline outline;
  THIMBLE_TRY(
      render_chat(engine_->model().chat, engine_->tokenizer, messages, options, prompt, outline));
  const thimble_message& last = messages.back();
  const bool is_begun = last.role == THIMBLE_ROLE_ASSISTANT && last.size > 0;
  Opening opening{
      {outline.thought, outline.has_tools, last.role == THIMBLE_ROLE_TOOL, is_begun}, true, false};
  // A grammar would not hold a thought that the model began unasked.
  if (request.grammar != nullptr && thinking != THIMBLE_THINKING_ON &&
      outline.thought == Thought::kPossible) {
    opening.start.thought = Thought::kNone;
  }
  if (has_choices) opening = {{}, false, settle_space(prompt, !is_begun)};
  THIMBLE_TRY(begin(prompt, request, opening));
  report_.dropped_messages = outline.dropped_messages;
  report_.dropped_tokens = outline.dropped_tokens;
  plan_checkpoints(outline.system_end, outline.messages_end);
  return {};
}

Status Session::append(std::span<const Token> tokens, const thimble_request& request) {
  THIMBLE_TRY(check_without_chat(request));
  THIMBLE_TRY(check(tokens));
  THIMBLE_TRY(check_no_proposal());
  const size_t length = chain_.length() + tokens.size();
  THIMBLE_TRY(check_length(length));
  // An unfinished run has changed the state, and left rows in the last block.
  if (has_run()) start_again();
  THIMBLE_TRY(check_choices_fit(Ballot(request, false), length));
  const bool is_in_choice = ballot_.is_scoring() && chain_.position() > chain_.committed();
  if (has_chosen_token() || is_in_choice) end_draft(chain_.length() - 1);
  const uint32_t evaluated = std::max(evaluated_, chain_.position());
  if (length == evaluated) return invalid("there is no new token to evaluate");

  // The session may have been idle for any length of time. So its last block and its state go to
  // the cache, and come back as any others do: validated.
  if (chain_.is_stale()) chain_.rewind();
  if (phase_ == Phase::kEvaluating) chain_.seal_end();
  chain_.release_from(chain_.position());
  for (const Token token : tokens) chain_.push(token);
  THIMBLE_TRY(begin({.count = length}, request));
  reuse_ = Reuse(evaluated, true);
  evaluated_ = evaluated;
  checkpoints_ = {};
  return {};
}

Status Session::propose(std::span<const Token> tokens, const thimble_request& request) {
  if (request.max_tokens > 0) return invalid("proposed tokens cannot be followed by a reply");
  const uint32_t start = chain_.length();
  THIMBLE_TRY(append(tokens, request));
  proposal_start_ = start;
  return {};
}

Status Session::accept(uint32_t count) {
  if (proposal_start_ == kNoProposal || count > chain_.length() - proposal_start_) {
    return invalid("more tokens are accepted than were proposed");
  }
  if (has_run()) start_again();
  const uint32_t end = std::exchange(proposal_start_, kNoProposal) + count;
  if (chain_.is_stale()) chain_.rewind();
  chain_.take_back(end);
  chain_.set_length(end);
  evaluated_ = std::min(evaluated_, end);
  // While it reuses, a chain holds only sealed blocks.
  if (!is_reusing()) chain_.seal_end();
  report_.stop = THIMBLE_STOP_LENGTH;
  phase_ = Phase::kDone;
  return {};
}

Status Session::refresh() {
  THIMBLE_TRY(check_no_proposal());
  if (!chain_.is_stale()) return {};
  if (phase_ != Phase::kDone) return invalid("the session has to step again first");
  // A save replaces the file, and the same blocks are then to be found in the new one.
  Reuse again(chain_.position(), false);
  chain_.rewind();
  engine_->notice_changes();
  while (again.take_next(chain_) != Reuse::Outcome::kDone) {
  }
  if (engine_->cache.notice_change()) chain_.rewind();
  chain_.seal_end();
  if (chain_.is_stale()) chain_.rewind();
  return {};
}

Status Session::pin() {
  if (phase_ != Phase::kDone) return invalid("only a finished request can be pinned");
  THIMBLE_TRY(refresh());
  if (chain_.position() < evaluated_ || chain_.position() == 0) {
    return damaged("some of the request's blocks are no longer cached: evaluate it again");
  }
  return pin_chain(chain_);
}

void Session::forget() {
  if (is_open()) restart();
  chain_.wipe();
  request_ = {};
  report_ = {};
  reuse_ = {};
  checkpoints_ = {};
  reply_ = Reply();
  request_hash_ = text_bytes_ = 0;
  delivered_ = {};
  ballot_ = {};
  loop_watch_ = {};
  top_logprobs_ = {};
  drafter_ = {};
}

void Session::close() {
  forget();
  phase_ = Phase::kClosed;
}

void Session::wipe() {
  forget();
  engine_->wipe();
}

}  // namespace thimble::core
