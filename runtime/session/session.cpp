#include "runtime/session/session.hpp"

#include <algorithm>

#include "backends/known_answer.hpp"
#include "codecs/checksum.hpp"
#include "runtime/model/offload.hpp"
#include "runtime/text/chat.hpp"
#include "runtime/text/utf8.hpp"

namespace thimble::core {
namespace {

// A prompt that is mostly not a system prompt is taken for a document and a question of this
// length.
constexpr uint32_t kQuestionTokens = 64;
// The end of a prefix that a longer prompt may not share: closing markers, and a last word.
constexpr uint32_t kLooseTokens = 8;

Sampling sampling_of(const thimble_request& r) {
  return {r.temperature, r.top_k, r.top_p, r.min_p, r.repetition_penalty};
}

}  // namespace

Status Session::check(const thimble_request& request) const {
  if (!is_open()) return invalid("the session is closed");
  if (request.stop == nullptr && request.stop_count > 0)
    return invalid("the stop strings are null");
  if (request.logits != nullptr && request.logits_rows == 0) return invalid("logits_rows is 0");
  if (request.thinking < THIMBLE_THINKING_DEFAULT || request.thinking > THIMBLE_THINKING_OFF) {
    return invalid("thinking is not default, on or off");
  }
  THIMBLE_TRY(settle_device(engine_->machine));
  THIMBLE_TRY(check_grammar(request));
  THIMBLE_TRY(ReplyStream::check({request.stop, request.stop_count}));
  return Sampler::check(sampling_of(request));
}

Status Session::check_grammar(const thimble_request& request) const {
  if (request.grammar == nullptr) {
    return request.grammar_words == 0 ? Status{} : invalid("the grammar is null");
  }
  if (request.ignore_end) return invalid("a reply with a grammar cannot ignore the end token");
  if (!engine_->model().vocabulary.present()) {
    return {THIMBLE_UNSUPPORTED, "the model has no tokenizer, so it cannot follow a grammar"};
  }
  return GrammarTable::check({request.grammar, request.grammar_words});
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
  if (tokens <= sequence_.context()) return {};
  return {THIMBLE_CONTEXT_FULL, "the prompt has more tokens than the context", tokens,
          sequence_.context()};
}

TokenSink Session::restart() {
  phase_ = Phase::kIdle;
  evaluated_ = 0;
  return {sequence_.restart()};
}

void Session::close() {
  forget();
  phase_ = Phase::kClosed;
}

Status Session::begin(const TokenSink& prompt, const thimble_request& request, Thought thought) {
  THIMBLE_TRY(check_length(prompt.count));
  const auto length = static_cast<uint32_t>(prompt.count);
  sequence_.set_length(length);
  sequence_.set_owner(request.cache_owner);
  request_ = request;
  // A stop string would leave a value that does not match its grammar.
  reply_.start({request.stop, request.grammar == nullptr ? request.stop_count : 0}, thought);
  if (request.grammar != nullptr) {
    matcher_ = Matcher(GrammarTable({request.grammar, request.grammar_words}));
  }
  random_ = Random(request.seed);
  totals_ = {};
  totals_.prompt_tokens = length;
  totals_.reused_tokens = sequence_.position();
  totals_.skipped_bytes = prompt.skipped_bytes;
  reuse_limit_ = request.no_reuse ? 0 : length - 1;
  if (request.logits != nullptr) reuse_limit_ = std::min(reuse_limit_, request.logits_from);
  if (request.logits_from == THIMBLE_LOGITS_AFTER_REUSE) request_.logits_from = 0;
  evaluated_ = 0;
  has_evaluated_ = false;
  phase_ = Phase::kReusing;
  plan_checkpoints(0, length - 1);
  return {};
}

void Session::plan_checkpoints(uint32_t shared_end, uint32_t messages_end) {
  checkpoints_ = {};
  if (!sequence_.is_stateful() || request_.no_reuse) return;
  const uint32_t length = totals_.prompt_tokens;
  checkpoints_[0] =
      shared_end >= length / 2 ? shared_end : length - std::min(length, kQuestionTokens);
  checkpoints_[1] =
      request_.max_tokens > 0 ? messages_end : length - std::min(length, kLooseTokens);
}

Status Session::start_tokens(std::span<const Token> tokens, const thimble_request& request) {
  THIMBLE_TRY(check(request));
  THIMBLE_TRY(check(tokens));
  THIMBLE_TRY(check_length(tokens.size()));
  TokenSink prompt = restart();
  for (const Token token : tokens) prompt.add(token);
  return begin(prompt, request);
}

Status Session::start_text(std::string_view text, const thimble_request& request) {
  THIMBLE_TRY(check(request));
  const Vocabulary& vocabulary = engine_->model().vocabulary;
  TokenSink prompt = restart();
  if (vocabulary.bos != kNoToken &&
      !(request.control_tokens && has_prefix(text, vocabulary.spelling(vocabulary.bos)))) {
    prompt.add(vocabulary.bos);
  }
  THIMBLE_TRY(engine_->tokenizer.encode({.text = text}, request.control_tokens, prompt));
  return begin(prompt, request);
}

Status Session::start_chat(std::span<const thimble_message> messages,
                           const thimble_request& request) {
  THIMBLE_TRY(check(request));
  const bool answers_at_once =
      request.grammar != nullptr && request.thinking == THIMBLE_THINKING_DEFAULT;
  const ChatOptions options{
      !request.no_reply,
      answers_at_once ? thimble_thinking{THIMBLE_THINKING_OFF} : request.thinking,
      request.drop_old_turns ? sequence_.context() : 0, request.reserve_tokens, request.max_tokens};
  TokenSink prompt = restart();
  ChatOutline outline;
  THIMBLE_TRY(
      render_chat(engine_->model().chat, engine_->tokenizer, messages, options, prompt, outline));
  THIMBLE_TRY(begin(prompt, request, outline.thought));
  totals_.dropped_messages = outline.dropped_messages;
  totals_.dropped_tokens = outline.dropped_tokens;
  plan_checkpoints(outline.system_end, outline.messages_end);
  return {};
}

Status Session::append(std::span<const Token> tokens, const thimble_request& request) {
  THIMBLE_TRY(check(request));
  THIMBLE_TRY(check(tokens));
  const size_t length = sequence_.tokens().size() + tokens.size();
  THIMBLE_TRY(check_length(length));
  const uint32_t evaluated = std::max(evaluated_, sequence_.position());
  if (length == evaluated) return invalid("there is no new token to evaluate");
  if (sequence_.is_stale()) sequence_.rewind();
  if (phase_ == Phase::kEvaluating) sequence_.finish();
  sequence_.resume();
  for (const Token token : tokens) sequence_.push(token);
  THIMBLE_TRY(begin({{}, length}, request));
  // What the session had evaluated is taken back from the cache; the new tokens are all evaluated.
  reuse_limit_ = evaluated_ = evaluated;
  checkpoints_ = {};
  return {};
}

void Session::count_refusals(uint32_t count) {
  totals_.refused_blocks += count;
  if (count > 0) totals_.refusal = THIMBLE_REFUSAL_CHECKSUM;
}

void Session::reuse_blocks() {
  const uint32_t before = sequence_.position();
  for (size_t bytes = 0; bytes < kStepBytes && phase_ == Phase::kReusing;
       bytes += engine_->identity.format.block_bytes()) {
    const Sequence::Reuse outcome = sequence_.reuse_block(reuse_limit_);
    if (outcome == Sequence::Reuse::kDone) phase_ = Phase::kEvaluating;
    if (outcome == Sequence::Reuse::kRefused) {
      count_refusals(1);
      // The refusal may have reached a twin of a block that this session holds.
      if (sequence_.is_stale()) break;
    }
  }
  // With a state, a reuse that has to start again gives blocks back.
  engine_->reused_tokens += uint64_t{sequence_.position()} - before;
  if (has_evaluated_) return;
  totals_.reused_tokens = sequence_.position();
  if (phase_ == Phase::kReusing || sequence_.matched() <= sequence_.position()) return;
  totals_.missed_tokens = sequence_.matched() - sequence_.position();
  if (totals_.refused_blocks == 0) totals_.refusal = THIMBLE_REFUSAL_NO_CHECKPOINT;
  if (totals_.missed_tokens > kLooseTokens) checkpoints_[2] = sequence_.matched();
}

Status Session::evaluate_batch(thimble_step& step) {
  const auto length = static_cast<uint32_t>(sequence_.tokens().size());
  const uint32_t position = sequence_.position();
  uint32_t end = std::min({position + engine_->batch, length, sequence_.next_lost_pin()});
  for (const uint32_t checkpoint : checkpoints_) {
    if (checkpoint > position) end = std::min(end, checkpoint);
  }
  uint32_t rows = 0;
  if (request_.logits != nullptr) {
    const uint32_t first_row = std::max({position, request_.logits_from, evaluated_});
    rows = std::min(end - std::min(first_row, end), request_.logits_rows);
    if (rows > 0) end = first_row + rows;
  }
  const bool draws = end == length && request_.max_tokens > 0;
  const size_t vocabulary = engine_->logits.size();

  THIMBLE_TRY(sequence_.reserve(end - position));
  const Status status = engine_->transformer.evaluate(
      sequence_, end - position, rows == 0 && draws ? 1 : rows,
      rows > 0 ? request_.logits : engine_->logits.data(), engine_->observer);
  engine_->machine.trace(THIMBLE_OPERATION_CACHE);
  if (engine_->notice_changes()) {
    start_again();
    return {};
  }
  if (!status.ok()) {
    restart();
    return status;
  }
  sequence_.advance(end - position);
  sequence_.restore_lost_pins();
  const bool ends = end == length && !draws;
  if (!ends && std::count(checkpoints_.begin(), checkpoints_.end(), end) > 0)
    sequence_.checkpoint();
  engine_->evaluated_tokens += end - position;
  has_evaluated_ = true;
  evaluated_ = std::max(evaluated_, end);
  step.logits_position = end - rows;
  step.logits_count = rows;

  if (draws) {
    if (rows > 0) {
      std::copy_n(request_.logits + (rows - 1) * vocabulary, vocabulary, engine_->logits.begin());
    }
    return draw(engine_->logits, step);
  }
  if (ends) finish(THIMBLE_STOP_LENGTH);
  return {};
}

Status Session::draw(std::span<float> logits, thimble_step& step) {
  const Model& model = engine_->model();
  engine_->machine.trace(THIMBLE_OPERATION_SAMPLE);
  totals_.logits_hash = checksum(std::as_bytes(logits), totals_.logits_hash);
  std::span<const Token> history = sequence_.tokens();
  if (request_.repetition_window > 0 && request_.repetition_window < history.size()) {
    history = history.last(request_.repetition_window);
  }
  const bool constrained = request_.grammar != nullptr;
  if (constrained && !matcher_.mask(model.vocabulary, model.end_tokens, logits)) {
    restart();
    return {THIMBLE_DEAD_END, "the model has no token that continues the grammar"};
  }
  const Token token = engine_->sampler.sample(sampling_of(request_), logits, history, random_);
  sequence_.push(token);
  ++totals_.generated_tokens;

  thimble_stop stop = THIMBLE_STOP_NONE;
  if (sequence_.position() == sequence_.context()) stop = THIMBLE_STOP_CONTEXT;
  if (totals_.generated_tokens == request_.max_tokens) stop = THIMBLE_STOP_LENGTH;
  if (!request_.ignore_end &&
      std::count(model.end_tokens.begin(), model.end_tokens.end(), token) > 0) {
    stop = THIMBLE_STOP_END;
  }
  const std::string_view bytes =
      stop == THIMBLE_STOP_END ? std::string_view() : model.vocabulary.printed(token);
  if (constrained && matcher_.advance(bytes) && matcher_.is_finished()) stop = THIMBLE_STOP_END;
  const bool is_last = stop != THIMBLE_STOP_NONE;
  const bool is_control = bytes.empty() && stop != THIMBLE_STOP_END;
  const ReplyStream::Piece piece =
      is_control ? reply_.push_control(model.vocabulary.spelling(token), is_last)
                 : reply_.push(bytes, is_last);
  if (piece.stopped) stop = THIMBLE_STOP_STRING;
  step.has_token = true;
  step.token = token;
  step.text = piece.text.data();
  step.text_size = piece.text.size();
  if (stop != THIMBLE_STOP_NONE) finish(stop);
  return {};
}

void Session::finish(thimble_stop stop) {
  engine_->machine.trace(THIMBLE_OPERATION_CACHE);
  sequence_.finish();
  totals_.stop = stop;
  phase_ = Phase::kDone;
}

Status Session::step(thimble_step& step) {
  if (phase_ == Phase::kClosed || phase_ == Phase::kIdle) {
    return invalid("the session has no request to step");
  }
  engine_->machine.trace(THIMBLE_OPERATION_CACHE);
  const Status status = advance(step);
  engine_->machine.trace(THIMBLE_OPERATION_NONE);
  return status;
}

// The request keeps its tokens, and takes what it can of their blocks from the cache once more.
void Session::start_again() {
  reuse_limit_ = std::max(reuse_limit_, evaluated_);
  sequence_.rewind();
  phase_ = Phase::kReusing;
}

Status Session::work(thimble_step& made) {
  // What changed between requests need not cost this one a step.
  if (phase_ == Phase::kReusing) engine_->notice_changes();
  if (!engine_->model_check.is_trusted()) {
    const Status status = engine_->model_check.step();
    if (!status.ok()) restart();
    return status;
  }
  if (engine_->cache.is_auditing()) {
    count_refusals(engine_->cache.audit_step());
    return {};
  }
  if (sequence_.is_stale()) start_again();
  if (phase_ == Phase::kEvaluating) return evaluate_batch(made);
  reuse_blocks();
  if (engine_->notice_changes()) start_again();
  return {};
}

Status Session::advance(thimble_step& step) {
  Status status = settle_device(engine_->machine);
  if (!rounds_to_nearest()) {
    status = {THIMBLE_UNSUPPORTED, "this thread's floats do not round to nearest"};
  }
  if (!status.ok()) {
    restart();
    return status;
  }
  thimble_step made{};
  made.text = "";
  if (phase_ != Phase::kDone) THIMBLE_TRY(work(made));
  step = totals_;
  step.position = sequence_.position();
  step.text = made.text;
  step.text_size = made.text_size;
  step.has_token = made.has_token;
  step.token = made.token;
  step.logits_position = made.logits_position;
  step.logits_count = made.logits_count;
  return {};
}

Status Session::refresh() {
  if (sequence_.is_stale()) {
    // A save replaces the file, and the same blocks are then to be found in the new one.
    const uint32_t position = sequence_.position();
    if (phase_ != Phase::kDone) return invalid("the session has to step again first");
    sequence_.rewind();
    engine_->notice_changes();
    while (sequence_.reuse_block(position) != Sequence::Reuse::kDone) {
    }
    if (engine_->cache.notice_change()) sequence_.rewind();
    sequence_.finish();
    if (sequence_.is_stale()) sequence_.rewind();
  }
  return {};
}

Status Session::pin() {
  if (phase_ != Phase::kDone) return invalid("only a finished request can be pinned");
  THIMBLE_TRY(refresh());
  if (sequence_.position() < evaluated_) {
    return damaged("some of the request's blocks are no longer cached: evaluate it again");
  }
  return sequence_.pin();
}

void Session::forget() {
  if (is_open()) restart();
  sequence_.wipe();
  request_ = {};
  totals_ = {};
  checkpoints_ = {};
  random_ = Random();
  reply_ = ReplyStream();
  matcher_ = {};
}

void Session::wipe() {
  forget();
  engine_->wipe();
}

}  // namespace thimble::core
