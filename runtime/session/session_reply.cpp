// How a session drafts, chooses and gives the tokens of its reply.
//
// A pass evaluates the reply's last token and a draft of the next ones. A token is chosen from each
// row of logits, for as long as the draft agrees. The steps that follow give those tokens one at a
// time, and make no pass. Until a token is given it has changed nothing that a caller can see, so
// the rest of a draft can be dropped at any moment.
//
//                       committed   length                position
//   the chain   | ...   | given     | chosen  | rejected  |
#include <algorithm>
#include <utility>

#include "codecs/checksum.hpp"
#include "runtime/base/utf8.hpp"
#include "runtime/reply/whole_call.hpp"
#include "runtime/session/logprobs.hpp"
#include "runtime/session/session.hpp"

namespace thimble::core {

// A draft ends with the block that it starts in. It then needs no block of its own, and a recent
// window can be cut short wherever the draft goes wrong.
uint32_t Session::draft_room(uint32_t most_tokens) const {
  if (!is_replying() || !may_draft_ || request_.logits != nullptr) return 0;
  const uint32_t length = chain_.length();
  const uint32_t lost_pin = engine_->cache.lost_pins().next_end(chain_.position());
  const uint32_t end =
      std::min({round_up(length, kBlockTokens), chain_.context(), std::max(lost_pin - 1, length)});
  if (request_.top_logprobs > 0) {
    most_tokens = std::min(most_tokens, THIMBLE_MAX_TOP_LOGPROBS / request_.top_logprobs - 1);
  }
  return std::min({most_tokens, end - length, request_.max_tokens - report_.generated_tokens - 1});
}

void Session::add_draft(uint32_t most_tokens, Run& run) {
  const uint32_t room = draft_room(most_tokens);
  // Any other state goes back to a copy, which must not take the last checkpoint's place.
  const bool needs_backup = chain_.is_stateful() && !chain_.state_layout().is_only_recent();
  if (room == 0 || (needs_backup && engine_->cache.spare_states() < 2)) return;
  const uint32_t length = chain_.length();
  // The rest of a choice is in place already, and is a draft that cannot be wrong.
  const uint32_t drafted =
      ballot_.is_empty() ? drafter_.draft(engine_->model(), engine_->tokenizer,
                                          reply_.cursor().reader, chain_.with_room(room), length)
                         : std::min(room, ballot_.token_count() - report_.generated_tokens - 1);
  if (drafted == 0) return;
  if (needs_backup) {
    run.backup = chain_.reserve_backup();
    run.backup_position = length;
    if (run.backup.empty()) return;
  }
  run.tokens = chain_.with_room(drafted).subspan(run.position);
  run.view = chain_.view(drafted);
  run.logit_rows += drafted;
  run_.drafted = drafted;
}

std::span<thimble_logprob> Session::top_logprobs_of(uint32_t row) {
  return std::span(top_logprobs_)
      .subspan(size_t{row} * request_.top_logprobs, request_.top_logprobs);
}

// A pace with a limit allows no draft, so only the first row is ever paused.
void Session::choose_tokens() {
  engine_->machine.trace(THIMBLE_OPERATION_SAMPLE);
  Pace& pace = engine_->machine.pace;
  const size_t vocabulary = engine_->model().shape.vocabulary;
  const std::span<Token> text = chain_.with_room(run_.drafted + 1);
  Reply::Cursor cursor = reply_.cursor();
  for (uint32_t row = 0; row <= run_.drafted; ++row) {
    const std::span<float> logits = run_.logits.subspan(row * vocabulary, vocabulary);
    const size_t at = chain_.length() + row;
    if (pace.takes(work::kLogit * vocabulary)) {
      const uint64_t earlier = row == 0 ? report_.logits_hash : chosen_.hashes[row - 1];
      chosen_.hashes[row] = checksum(std::as_bytes(logits), earlier);
      run_.softmax = request_.logprobs ? LogSoftmax(logits) : LogSoftmax();
      run_.softmax.rank(logits, top_logprobs_of(row));
      run_.draw = {};
    }
    const std::span<const Token> history = text.first(at);
    const bool is_free = ballot_.is_empty();
    const Token token = is_free ? reply_.choose(engine_->model(), engine_->sampler, logits, history,
                                                cursor, pace, run_.draw)
                                : text[at];
    if (token == kNoToken || pace.is_paused()) break;
    if (request_.logprobs) {
      float& logprob = chosen_.logprobs[row];
      logprob = run_.softmax.of(is_free ? reply_.own_logit(token, logits, history, cursor)
                                        : logits[token]);
      // Undoing a penalty rounds, and a token must not have two values.
      for (const thimble_logprob& ranked : top_logprobs_of(row)) {
        if (ranked.token == token) logprob = ranked.logprob;
      }
    }
    ++run_.chosen;
    if (std::exchange(text[at], token) != token) break;
  }
}

bool Session::is_stuck_with(Token token) {
  if (request_.allow_loops) return false;
  const Vocabulary& vocabulary = engine_->model().vocabulary;
  if (reply_.cursor().tokens == 0) loop_watch_ = LoopWatch(vocabulary, chain_.tokens());
  const std::span<Token> text = chain_.with_room(1);
  text.back() = token;
  const std::optional<ReplyReader>& reader = reply_.cursor().reader;
  return loop_watch_.is_stuck(vocabulary, text, reader ? reader->grammar() : nullptr);
}

void Session::give_chosen_token() {
  const uint32_t length = chain_.length();
  thimble_stop limit = THIMBLE_STOP_NONE;
  if (length == chain_.context()) limit = THIMBLE_STOP_CONTEXT;
  if (report_.generated_tokens + 1 == request_.max_tokens) limit = THIMBLE_STOP_LENGTH;

  const Token token = chain_.with_room(1).back();
  if (engine_->most_draft > 0) drafter_.learn(chain_.tokens(), token);
  if (is_stuck_with(token)) limit = THIMBLE_STOP_LOOP;
  std::optional<std::string_view> text;
  if (!ballot_.is_empty()) {
    const bool ends_choice = report_.generated_tokens + 1 == ballot_.token_count();
    text = ballot_.take_text(engine_->model().vocabulary, token, ends_choice);
    if (ends_choice) limit = THIMBLE_STOP_END;
  }
  const uint32_t row = chosen_.given++;
  const Given given{reply_.take(engine_->model(), token, limit, text), chosen_.hashes[row],
                    chosen_.logprobs[row], row};
  const bool is_last = given.drawn.stop != THIMBLE_STOP_NONE;
  if (is_last || !has_chosen_token()) end_draft(length);
  // A state that went back to its copy has to catch up before the request ends.
  if (is_last && chain_.position() < length) {
    held_back_ = given;
  } else {
    report_token(given);
  }
}

void Session::end_draft(uint32_t end) {
  chosen_ = {};
  const uint32_t before = chain_.committed();
  chain_.take_back(end);
  engine_->evaluated_tokens += chain_.committed() - before;
}

// A reply that ends at a limit gives up the text that it was holding back. If it is resumed, it
// makes that text again, which is then left out.
std::string_view Session::deliver(const Reply::Drawn& drawn) {
  const uint64_t ahead = delivered_.text_bytes - std::min(delivered_.text_bytes, text_bytes_);
  text_bytes_ += drawn.text.size();
  // The mark of an unfinished character does not stand for the whole one, which is still to come.
  const bool ends_with_mark = is_limit(drawn.stop) && drawn.text.ends_with(kReplacementCharacter);
  delivered_.text_bytes = std::max(
      delivered_.text_bytes, text_bytes_ - (ends_with_mark ? kReplacementCharacter.size() : 0));
  return slice(drawn.text, static_cast<size_t>(std::min<uint64_t>(ahead, drawn.text.size())));
}

// `text` is the end of the drawn text that has not been delivered before.
void Session::report_parts(const Reply::Drawn& drawn, std::string_view text) {
  const auto report_part = [&](std::string_view part, const char*& start, size_t& size) {
    if (part.empty()) return;
    start = std::clamp(text.data(), part.data(), part.data() + part.size());
    size = part.size() - static_cast<size_t>(start - part.data());
  };
  report_part(drawn.thought, report_.thought, report_.thought_size);
  report_part(drawn.answer, report_.answer, report_.answer_size);
  if (!drawn.arguments.empty()) report_.arguments = drawn.arguments.data();
  report_.arguments_size = drawn.arguments.size();
  report_calls();
}

void Session::report_calls() {
  const std::optional<ReplyReader>& reader = reply_.cursor().reader;
  if (!reader) return;
  report_.call_count = reader->calls().begun_count();
  report_.tool = reader->calls().tool();
}

Status Session::read_call(uint32_t number, std::span<char> buffer, thimble_call& call) const {
  if (!has_request()) return invalid("the session has no reply");
  return read_whole_call(engine_->model().vocabulary, reply_.rules(),
                         chain_.tokens().subspan(report_.prompt_tokens), number, buffer, call);
}

void Session::report_token(const Given& given) {
  evaluated_ = std::max(evaluated_, chain_.length());
  chain_.push(given.drawn.token);
  ++report_.generated_tokens;
  const std::string_view text = deliver(given.drawn);
  report_.text = text.data();
  report_.text_size = text.size();
  report_parts(given.drawn, text);
  if (report_.generated_tokens > delivered_.tokens) {
    report_.has_token = true;
    report_.token = given.drawn.token;
    report_.logprob = given.logprob;
    report_.top_logprobs = top_logprobs_of(given.row).data();
    report_.top_logprob_count = request_.top_logprobs;
  }
  report_.reply_logprob += static_cast<double>(given.logprob);
  report_.logits_hash = given.logits_hash;
  if (given.drawn.stop != THIMBLE_STOP_NONE) finish(given.drawn.stop);
}

}  // namespace thimble::core
