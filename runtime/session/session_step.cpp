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
  chain_.rewind();
  phase_ = Phase::kReusing;
}

// ---- Reusing ----

void Session::reuse_blocks() {
  turn_.has_reused = true;
  const uint32_t before = chain_.position();
  const size_t block_bytes = engine_->identity.format.block_bytes();
  for (size_t bytes = 0; bytes < kStepBytes && is_reusing(); bytes += block_bytes) {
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
  turn_.asked_rows = std::min(end - first_asked, request_.logits_rows);
  if (engine_->model().shape.shared_layers > 0) {
    turn_.asked_rows = std::min(turn_.asked_rows, kBlockTokens - first_asked % kBlockTokens);
  }
  return first_asked + turn_.asked_rows;
}

bool Session::begin_run(uint32_t most_rows, const Rows& logits, Run& run) {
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
  turn_.draws = end == chain_.length() && request_.max_tokens > 0 && !held_back_;
  const bool uses_pools_rows = turn_.draws || turn_.asked_rows == 1;
  if (turn_.asked_rows > 1) {
    run.logits = request_.logits;
    run.logit_rows = turn_.asked_rows;
  } else if (uses_pools_rows) {
    run.logits = logits.values.data();
    run.logit_rows = 1;
  }
  const auto spare_logits = static_cast<uint32_t>(logits.values.size() / logits.width - 1);
  if (turn_.draws) add_draft(std::min(most_rows - run.size(), spare_logits), run);
  if (uses_pools_rows) turn_.logits = logits.values.first(size_t{1 + turn_.drafted} * logits.width);
  turn_.run = &run;
  return true;
}

void Session::end_run() {
  if (!turn_.run->status.ok()) {
    if (turn_.drafted == 0 || turn_.scores) return fail(turn_.run->status);
    // A wrong guess must not end a reply, so it goes on with none.
    may_draft_ = false;
    return start_again();
  }
  if (turn_.scores) return end_scoring_run();
  const uint32_t end = turn_.run->positions().end - turn_.drafted;
  commit_run(end);
  hand_out_logits(end);
  if (end < chain_.length()) return;
  if (turn_.draws) return choose_tokens();
  if (!held_back_) return finish(THIMBLE_STOP_LENGTH);
  report_token(*held_back_);
}

// `end` is that of the run without its draft.
void Session::commit_run(uint32_t end) {
  const uint32_t count = end - chain_.position();
  chain_.advance(count + turn_.drafted);
  chain_.commit(std::min(end, proposal_start_));
  engine_->evaluated_tokens += count;
  evaluated_ = std::max(evaluated_, end);
  has_evaluated_ = true;
  if (chain_.committed() < chain_.position()) return;

  chain_.restore_lost_pins();
  // At the end of a request the state itself is sealed, and needs no copy.
  const bool ends_request = end == chain_.length() && !turn_.draws;
  if (checkpoints_.has(end) && !ends_request) chain_.checkpoint();
}

// Leaves the rows that were asked for in the request's buffer, and the last in the pool's row.
void Session::hand_out_logits(uint32_t end) {
  const std::span<float> row = turn_.logits;
  if (turn_.asked_rows == 1) {
    std::copy(row.begin(), row.end(), request_.logits);
  } else if (turn_.asked_rows > 1 && turn_.draws) {
    std::copy_n(request_.logits + (turn_.asked_rows - 1) * row.size(), row.size(), row.begin());
  }
  report_.logits_position = end - turn_.asked_rows;
  report_.logits_count = turn_.asked_rows;
}

void Session::finish(thimble_stop stop) {
  engine_->machine.trace(THIMBLE_OPERATION_CACHE);
  if (proposal_start_ == kNoProposal) chain_.seal_end();
  report_.stop = stop;
  phase_ = Phase::kDone;
}

}  // namespace thimble::core
