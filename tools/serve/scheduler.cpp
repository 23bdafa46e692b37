#include "tools/serve/scheduler.hpp"

#include <algorithm>
#include <array>
#include <chrono>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// The longest that the sockets wait while there is nothing to do but compile.
constexpr std::chrono::milliseconds kCompileRest{2};

// A schema may hold a visitor's words, and the system keeps a thread's stack for the next one.
Tables compile_and_forget(const Schemas& schemas, const std::stop_token& stop) {
  try {
    Tables tables = compile_tables(schemas, stop);
    zero_unused_stack();
    return tables;
  } catch (...) {
    zero_unused_stack();
    throw;
  }
}

}  // namespace

[[gnu::noinline]] void zero_unused_stack() {
  std::array<volatile uint64_t, 16384> unused;
  for (volatile uint64_t& word : unused) word = 0;
}

bool Scheduler::has_room() {
  drop_abandoned();
  return running_.size() + queued_.size() < places_;
}

void Scheduler::submit(Task task, const std::string& model_name, std::shared_ptr<Exchange> exchange,
                       bool wipe_after) {
  queued_.emplace_back(std::move(task), model_name, std::move(exchange)).wipe_after = wipe_after;
  counters_.queued = queued_.size();
}

void Scheduler::drop_abandoned() {
  const auto is_gone = [](const Job& job) { return job.responder->is_client_gone(); };
  counters_.abandoned += queued_.remove_if(is_gone);
  counters_.queued = queued_.size();
  for (auto job = running_.begin(); job != running_.end();) {
    if (!is_gone(*job++)) continue;
    ++counters_.abandoned;
    end(std::prev(job));
  }
}

bool Scheduler::work() {
  drop_abandoned();
  take_tables();
  compile_next();
  const auto ready = std::ranges::find(queued_, false, &Job::lacks_tables);
  if (ready != queued_.end() && running_.size() < sessions_ &&
      std::ranges::none_of(running_, &Job::lacks_blocks)) {
    start(ready);
    return true;
  }
  if (running_.empty()) {
    if (tables_.valid()) tables_.wait_for(kCompileRest);
    return tables_.valid();
  }
  if (std::ranges::all_of(running_, &Job::lacks_blocks)) {
    // Each waits for the others' blocks, so the youngest gives way.
    fail(std::prev(running_.end()), {503, "cache_full", "other requests have filled the KV cache"});
  } else {
    step_all();
  }
  return true;
}

void Scheduler::take_tables() {
  if (!tables_.valid()) return;
  const auto job = std::ranges::find(queued_, true, &Job::is_compiling);
  if (job == queued_.end()) stop_compiling_.request_stop();
  if (tables_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return;
  std::future<Tables> done = std::move(tables_);
  if (job == queued_.end()) return;
  try {
    Tables tables = done.get();
    job->task.tables.arguments = std::move(tables.arguments);
    if (job->task.schemas.answer) job->task.tables.answer = std::move(tables.answer);
    job->lacks_tables = job->is_compiling = false;
  } catch (const ApiError& error) {
    admit(job);
    fail(job, error);
  } catch (const std::exception&) {
    // Such as a lack of memory. Its text is not logged, in case it quotes the request.
    admit(job);
    fail(job, error_of(THIMBLE_SYSTEM, "the request's schemas could not be compiled", ""));
  }
}

// They are compiled in turn, and each waits until the last has left the queue. So however long that
// is, only one of its requests holds tables.
void Scheduler::compile_next() {
  if (tables_.valid()) return;
  const auto job =
      std::ranges::find_if(queued_, [](const Job& each) { return !each.task.schemas.empty(); });
  if (job == queued_.end() || !job->lacks_tables) return;
  job->is_compiling = true;
  stop_compiling_ = {};
  tables_ = std::async(std::launch::async, compile_and_forget, job->task.schemas,
                       stop_compiling_.get_token());
}

void Scheduler::admit(Jobs::iterator job) {
  running_.splice(running_.end(), queued_, job);
  counters_.queued = queued_.size();
  counters_.running = running_.size();
}

void Scheduler::start(Jobs::iterator job) {
  admit(job);
  Status status = job->session.open(pool_);
  if (status.ok()) status = job->task.start(job->session);
  if (status.ok()) {
    job->responder->start();
  } else {
    fail(job, error_of_start(status, job->task, job->session));
  }
}

void Scheduler::step_all() {
  const uint64_t prefilled_before = counters_.prefill.tokens;
  const uint64_t decoded_before = counters_.decode.tokens;
  const auto note = [&](thimble_session* session, const thimble_step& step, const Status& status) {
    Job& job =
        *std::ranges::find(running_, session, [](const Job& each) { return each.session.get(); });
    job.status = status;
    if (status.ok()) count_step(job, step);
    static_cast<thimble_step&>(job.last) = step;
  };
  uint32_t still_running = 0;
  const auto began = std::chrono::steady_clock::now();
  check(pool_.step(note, still_running));
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - began;

  // The two phases share the step's time as they share its tokens.
  const auto decoded = static_cast<double>(counters_.decode.tokens - decoded_before);
  const auto prefilled = static_cast<double>(counters_.prefill.tokens - prefilled_before);
  const double decode_share = decoded / std::max(decoded + prefilled, 1.0);
  counters_.decode.seconds += taken.count() * decode_share;
  counters_.prefill.seconds += taken.count() * (1 - decode_share);

  const bool are_several = running_.size() > 1;
  for (Job& job : running_) {
    job.lacks_blocks |= are_several && job.status.status == THIMBLE_CACHE_FULL;
  }
  for (auto next = running_.begin(); next != running_.end();) {
    const auto job = next++;
    if (job->status.ok()) {
      respond(job);
    } else if (job->status.status != THIMBLE_CACHE_FULL || !are_several) {
      fail(job, error_of_step(job->status, job->task));
    }
  }
}

void Scheduler::count_step(Job& job, const thimble_step& now) {
  const Step& before = job.last;
  if (now.has_token) ++counters_.generated_tokens;
  // A refused block can set a request back.
  if (now.position <= before.position) return;
  job.lacks_blocks = false;
  if (now.reused_tokens != before.reused_tokens) return;
  Counters::Work& work = before.generated_tokens > 0 ? counters_.decode : counters_.prefill;
  work.tokens += now.position - before.position;
}

void Scheduler::respond(Jobs::iterator job) {
  const Step& now = job->last;
  if (!job->responder->add(now)) return;
  ++counters_.finished;
  counters_.missed_tokens += now.missed_tokens;
  if (now.reused_tokens > 0) ++counters_.hits;
  end(job);
}

void Scheduler::fail(Jobs::iterator job, const ApiError& error) {
  ++counters_.failed;
  job->responder->fail(error);
  end(job);
}

void Scheduler::end(Jobs::iterator job) {
  if (job->wipe_after) {
    job->session.wipe();
    zero_unused_stack();
  }
  running_.erase(job);
  counters_.running = running_.size();
  for (Job& other : running_) other.lacks_blocks = false;
}

void Scheduler::fail_all(const ApiError& error) {
  running_.splice(running_.end(), queued_);
  while (!running_.empty()) fail(running_.begin(), error);
}

void Scheduler::wipe() {
  for (Jobs* jobs : {&running_, &queued_}) {
    for (Job& job : *jobs) job.wipe_after = true;
  }
  drop_abandoned();
  pool_.wipe();
  zero_unused_stack();
}

}  // namespace thimble::tools
