// How a session saves its reply, and goes on from one that was saved.
//
// A resumed reply takes its saved tokens again, with no forward pass and nothing reported. That
// leaves the sampler, the grammar and the text that is held back as they were. The tokens are then
// evaluated as a prompt's are, or found in the cache.
//
// A reply that is a choice starts from its prompt instead, since the caller is owed the
// probabilities. The tokens that were given before the break are not reported again.
#include <algorithm>

#include "runtime/session/saved_reply.hpp"
#include "runtime/session/session.hpp"

namespace thimble::core {
namespace {

uint8_t bits_of(const ReplyStart& start) {
  return static_cast<uint8_t>((start.has_tools ? 1 : 0) | (start.follows_result ? 2 : 0) |
                              (start.continues_text ? 4 : 0));
}

ReplyStart start_of(const SavedReply& saved) {
  const auto has = [&](uint32_t bit) { return (saved.start_bits & bit) != 0; };
  return {static_cast<Thought>(saved.thought), has(1), has(2), has(4)};
}

}  // namespace

Status Session::save_reply(std::span<std::byte> out, size_t& size) const {
  size = 0;
  if (!has_request()) return invalid("the session has no reply to save");
  SavedReply saved{.model = engine_->model().identity,
                   .request = request_hash_,
                   .seed = request_.seed,
                   .logits_hash = report_.logits_hash,
                   .reply_logprob = report_.reply_logprob,
                   .text_bytes = delivered_.text_bytes,
                   .prompt_tokens = report_.prompt_tokens,
                   .generated_tokens = std::max(report_.generated_tokens, delivered_.tokens),
                   .passes = static_cast<uint32_t>(report_.passes),
                   .choice = ballot_.winner(),
                   .stop = report_.stop,
                   .thought = static_cast<uint8_t>(opening_.start.thought),
                   .is_turn = opening_.is_turn,
                   .after_space = opening_.after_space,
                   .start_bits = bits_of(opening_.start)};
  const size_t count = ballot_.is_empty() ? chain_.length() : report_.prompt_tokens;
  return saved.write(chain_.tokens().first(count), out, size);
}

Status Session::resume(std::span<const std::byte> data, const thimble_request& request) {
  THIMBLE_TRY(check(request));
  SavedReply saved;
  THIMBLE_TRY(saved.read(data, engine_->model()));
  if (saved.request != request_hash(request)) {
    return {THIMBLE_MISMATCH, "the request is not the one that the saved reply began with"};
  }
  const bool is_choice = request.choices != nullptr;
  const size_t count = saved.token_count();
  if (count != saved.prompt_tokens + uint64_t{is_choice ? 0 : saved.generated_tokens} ||
      (saved.choice >= request.choice_count && saved.choice != Ballot::kUndecided)) {
    return damaged("the saved reply has a value that is out of range");
  }
  if (request.max_tokens < saved.generated_tokens) {
    return {THIMBLE_INVALID_ARGUMENT, "max_tokens is less than the saved reply has",
            saved.generated_tokens, request.max_tokens};
  }
  thimble_stop stop = is_limit(saved.stop) ? thimble_stop{THIMBLE_STOP_NONE} : saved.stop;
  const bool has_all = saved.generated_tokens > 0 && saved.generated_tokens == request.max_tokens;
  if (stop == THIMBLE_STOP_NONE && has_all) stop = THIMBLE_STOP_LENGTH;
  // A reply's last token is never evaluated, and so needs no room in the context.
  const bool is_over = stop != THIMBLE_STOP_NONE && count > saved.prompt_tokens;
  THIMBLE_TRY(check_length(count - (is_over ? 1 : 0)));

  TokenSink prompt = restart();
  for (size_t i = 0; i < saved.prompt_tokens; ++i) prompt.add(SavedReply::token(data, i));
  thimble_request seeded = request;
  seeded.seed = saved.seed;
  THIMBLE_TRY(begin(prompt, seeded, {start_of(saved), saved.is_turn != 0, saved.after_space != 0}));
  delivered_ = {saved.text_bytes, saved.generated_tokens};
  ballot_.set_winner(saved.choice);
  if (is_choice) return {};

  for (size_t i = saved.prompt_tokens; i < count; ++i) {
    const Token token = SavedReply::token(data, i);
    static_cast<void>(is_stuck_with(token));
    const Reply::Drawn drawn = reply_.take(engine_->model(), token, THIMBLE_STOP_NONE);
    const bool may_end = is_over && i + 1 == count;
    if (drawn.stop != THIMBLE_STOP_NONE && !may_end) {
      restart();
      return damaged("the saved reply goes on after its end");
    }
    text_bytes_ += drawn.text.size();
    chain_.push(token);
  }
  report_.generated_tokens = saved.generated_tokens;
  report_.logits_hash = saved.logits_hash;
  report_.reply_logprob = saved.reply_logprob;
  report_.passes = saved.passes;
  report_calls();
  plan_reuse();
  if (is_over) finish(stop);
  return {};
}

}  // namespace thimble::core
