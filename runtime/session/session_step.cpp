// A session's part in a step.
#include <algorithm>
#include <utility>

#include "runtime/session/session.hpp"

namespace thimble::core {

void Session::begin_step() {
  turn_ = {.has_begun = true};
  report_.text = report_.thought = report_.answer = report_.arguments = "";
  report_.text_size = report_.thought_size = report_.answer_size = report_.arguments_size = 0;
  report_.has_token = false;
  report_.token = 0;
  report_.logprob = 0;
  report_.top_logprobs = nullptr;
  report_.top_logprob_count = 0;
  report_.logits_position = 0;
  report_.logits_count = 0;
}

Status Session::end_step(thimble_step& step) {
  // A draft can leave the chain ahead of the tokens that were given, or a few behind them.
  const bool follows_reply = report_.has_token || has_chosen_token();
  report_.position = follows_reply ? chain_.length() - 1 : chain_.position();
  if (ballot_.is_scoring()) report_.position = chain_.committed();
  report_.work = engine_->machine.pace.spent();
  step = report_;
  return std::exchange(turn_, {}).status;
}

void Session::fail(const Status& status) {
  turn_.status = status;
  restart();
}

void Session::count_refusals(uint32_t count) {
  report_.refused_blocks += count;
  if (count > 0) report_.refusal = THIMBLE_REFUSAL_CHECKSUM;
}

void Session::start_again() {
  // What comes from the cache is committed, so no proposed token may.
  const uint32_t limit = std::min(std::max(reuse_.limit(), evaluated_), proposal_start_);
  reuse_ = Reuse(limit, false);
  chosen_ = {};
  drop_run();
  chain_.rewind();
  phase_ = Phase::kReusing;
}

// ---- Reusing ----

void Session::reuse_blocks() {
  turn_.has_reused = true;
  const uint32_t before = chain_.position();
  const size_t block_bytes = engine_->identity.format.block_bytes();
  for (size_t bytes = 0; bytes < kStepBytes && is_reusing(); bytes += block_bytes) {
    if (!engine_->machine.pace.spend(engine_->cache_work(1))) break;
    const Reuse::Outcome outcome = reuse_.take_next(chain_);
    if (outcome == Reuse::Outcome::kDone) phase_ = Phase::kEvaluating;
    if (outcome != Reuse::Outcome::kRefused) continue;
    count_refusals(1);
    // The refusal may have reached a twin of a block that this session holds.
    if (chain_.is_stale()) break;
  }
  const uint32_t reused = chain_.position();
  // The difference wraps round if the reuse has given blocks back, to go on from an earlier state.
  engine_->reused_tokens += uint64_t{reused} - before;

  // What a request takes from the cache after it has started again is its own work.
  if (has_evaluated_) return;
  report_.reused_tokens = reused;
  if (is_reusing() || reuse_.matched() <= reused) return;
  report_.missed_tokens = reuse_.matched() - reused;
  if (report_.refused_blocks == 0) report_.refusal = THIMBLE_REFUSAL_NO_CHECKPOINT;
  checkpoints_.note_miss(reused, reuse_.matched());
}

// ---- Evaluating ----

// A run ends where the cache has to see the chain: at a checkpoint or at a lost pin. It also ends
// when the request's buffer for logits is full, or where Run::logit_rows has to.
uint32_t Session::choose_run_end(uint32_t most_rows) {
  const uint32_t position = chain_.position();
  const uint32_t length = chain_.length() - (ballot_.is_scoring() ? 1 : 0);
  const uint32_t end = std::min({position + most_rows, length, checkpoints_.next_after(position),
                                 engine_->cache.lost_pins().next_end(position)});
  const bool asks_all = request_.logits_from == THIMBLE_LOGITS_AFTER_REUSE;
  const uint32_t first_asked =
      std::max({position, asks_all ? 0 : request_.logits_from, evaluated_});
  if (request_.logits == nullptr || first_asked >= end) return end;
  run_.asked_rows = std::min(end - first_asked, request_.logits_rows);
  if (engine_->model().shape.shared_layers > 0) {
    run_.asked_rows = std::min(run_.asked_rows, kBlockTokens - first_asked % kBlockTokens);
  }
  return first_asked + run_.asked_rows;
}

bool Session::begin_run(uint32_t most_rows, const Rows& logits, Run& run) {
  run_ = {.model_trusted_at = engine_->model_check.trusted_at()};
  ballot_.write_tokens(engine_->tokenizer, chain_.room_from(report_.prompt_tokens));
  if (scores_next()) return begin_scoring_run(most_rows, logits, run);
  const uint32_t position = chain_.position();
  const uint32_t end = choose_run_end(most_rows);
  turn_.status = chain_.reserve(end - position);
  if (!turn_.status.ok()) return false;
  run = {.tokens = chain_.tokens().subspan(position, end - position),
         .view = chain_.view(),
         .position = position};
  if (position <= proposal_start_ && proposal_start_ < end) {
    run.backup = chain_.reserve_backup();
    run.backup_position = proposal_start_;
  }

  // A reply's rows go beside those of the other runs, so that they share the output matrix.
  run_.draws = end == chain_.length() && request_.max_tokens > 0 && !held_back_;
  const bool uses_pools_rows = run_.draws || run_.asked_rows == 1;
  if (run_.asked_rows > 1) {
    run.logits = request_.logits;
    run.logit_rows = run_.asked_rows;
  } else if (uses_pools_rows) {
    run.logits = logits.values.data();
    run.logit_rows = 1;
  }
  const auto spare_logits = static_cast<uint32_t>(logits.values.size() / logits.width - 1);
  if (run_.draws) add_draft(std::min(most_rows - run.size(), spare_logits), run);
  if (uses_pools_rows) run_.logits = logits.values.first(size_t{1 + run_.drafted} * logits.width);
  run_.in_pass = &run;
  return true;
}

void Session::drop_run() {
  if (engine_->paused == this) engine_->paused = nullptr;
  run_ = {};
}

bool Session::is_run_spoilt() const {
  const bool has_lost_pass = !run_.is_read && engine_->paused != this;
  const bool doubts_model = run_.model_trusted_at != engine_->model_check.trusted_at();
  return has_lost_pass || doubts_model || chain_.is_stale();
}

// Leaves the rows that were asked for in the request's buffer, and the last in the pool's row.
void Session::copy_logits() {
  const std::span<float> row = run_.logits;
  if (run_.asked_rows == 1) {
    std::copy(row.begin(), row.end(), request_.logits);
  } else if (run_.asked_rows > 1 && run_.draws) {
    std::copy_n(request_.logits + (run_.asked_rows - 1) * row.size(), row.size(), row.begin());
  }
}

void Session::read_run(const Status& pass) {
  Pace& pace = engine_->machine.pace;
  run_.positions = run_.in_pass->positions();
  run_.status = pass.ok() ? run_.in_pass->status : pass;
  if (run_.status.ok()) {
    if (!pace.enters(kReadingSection)) return;
    if (pace.takes(work::kByte * run_.logits.size_bytes())) copy_logits();
    if (run_.scores) score_rows();
    if (run_.draws) choose_tokens();
    if (pace.is_paused()) return;
  }
  if (engine_->paused == this) engine_->paused = nullptr;
  run_.in_pass = nullptr;
  run_.is_read = true;
}

void Session::end_run() {
  const uint32_t blocks = ceil_div(run_.positions.size(), kBlockTokens) + 1;
  if (!engine_->machine.pace.spend(engine_->cache_work(blocks))) return;
  run_.is_read = false;
  if (const Status status = run_.status; !status.ok()) {
    if (status.code != THIMBLE_NON_FINITE || run_.drafted == 0 || run_.scores) return fail(status);
    // A wrong guess must not end a reply, so it goes on with none.
    may_draft_ = false;
    return start_again();
  }
  if (run_.scores) return end_scoring_run();
  const uint32_t end = run_.positions.end - run_.drafted;
  commit_run(end);
  report_.logits_position = end - run_.asked_rows;
  report_.logits_count = run_.asked_rows;
  if (end < chain_.length()) return;
  if (!run_.draws) return held_back_ ? report_token(*held_back_) : finish(THIMBLE_STOP_LENGTH);
  ++report_.passes;
  chosen_.count = run_.chosen;
  chosen_.given = 0;
  if (has_chosen_token()) return give_chosen_token();
  fail({THIMBLE_DEAD_END, "the model has no token that continues the grammar"});
}

// `end` is that of the run without its draft.
void Session::commit_run(uint32_t end) {
  const uint32_t count = end - chain_.position();
  chain_.advance(count + run_.drafted);
  chain_.commit(std::min(end, proposal_start_));
  engine_->evaluated_tokens += count;
  evaluated_ = std::max(evaluated_, end);
  has_evaluated_ = true;
  if (chain_.committed() < chain_.position()) return;

  chain_.restore_lost_pins();
  // At the end of a request the state itself is sealed, and needs no copy.
  const bool ends_request = end == chain_.length() && !run_.draws;
  if (checkpoints_.has(end) && !ends_request) chain_.checkpoint();
}

void Session::finish(thimble_stop stop) {
  engine_->machine.trace(THIMBLE_OPERATION_CACHE);
  if (proposal_start_ == kNoProposal) chain_.seal_end();
  report_.stop = stop;
  phase_ = Phase::kDone;
}

}  // namespace thimble::core
