#include "runtime/session/step.hpp"

#include <algorithm>

#include "backends/known_answer.hpp"
#include "runtime/forward/device.hpp"

namespace thimble::core {
namespace {

using Sessions = std::span<Session>;

void fail_all(Sessions sessions, const Status& status) {
  for (Session& session : sessions) {
    if (session.is_running()) session.fail(status);
  }
}

Status check_machine(const Machine& machine) {
  if (!rounds_to_nearest()) {
    return {THIMBLE_UNSUPPORTED, "this thread's floats do not round to nearest"};
  }
  return settle_device(machine);
}

// After a file has changed or shown damage, steps go to checking it. False if this one did.
bool are_files_trusted(Engine& engine, Sessions sessions) {
  // A change that came between requests is noticed now, and so costs no work that is thrown away.
  if (std::ranges::any_of(sessions, &Session::is_reusing)) engine.notice_changes();
  if (!engine.model_check.is_trusted()) {
    if (const Status status = engine.model_check.step(); !status.ok()) fail_all(sessions, status);
    return false;
  }
  if (!engine.cache.is_auditing()) return true;
  const uint32_t refused = engine.cache.audit_step();
  for (Session& session : sessions) {
    if (session.is_running()) session.count_refusals(refused);
  }
  return false;
}

void restart_if_stale(Session& session) {
  if (session.is_running() && session.chain().is_stale()) session.start_again();
}

// False if a file changed meanwhile.
bool reuse_blocks(Engine& engine, Sessions sessions) {
  for (Session& session : sessions) {
    restart_if_stale(session);
    if (session.is_reusing()) session.reuse_blocks();
  }
  if (std::ranges::none_of(sessions, &Session::has_reused) || !engine.notice_changes()) return true;
  for (Session& session : sessions) {
    if (session.has_reused()) session.start_again();
  }
  return false;
}

// True if any session had one. A pass waits until they are all given, so that they can share it.
bool give_chosen_tokens(Sessions sessions) {
  bool has_given = false;
  for (Session& session : sessions) {
    if (!session.has_chosen_token()) continue;
    session.engine().machine.trace(THIMBLE_OPERATION_SAMPLE);
    session.give_chosen_token();
    has_given = true;
  }
  return has_given;
}

// A reply gets a token from each pass, so beside a prompt the pass is kept short. With this many
// rows of a prompt it takes about twice as long as with none.
uint32_t rows_of_pass(const Engine& engine, Sessions sessions, uint32_t waiting) {
  constexpr uint32_t kRowsBesideReplies = 16;
  const auto replies =
      static_cast<uint32_t>(std::ranges::count_if(sessions, &Session::is_replying));
  if (replies == 0 || replies == waiting) return engine.most_rows;
  return std::min(engine.most_rows, replies + kRowsBesideReplies);
}

// Also moves `first` on, so that the sessions take turns.
std::span<Run> gather_runs(Engine& engine, Sessions sessions, size_t& first) {
  auto waiting = static_cast<uint32_t>(std::ranges::count_if(sessions, &Session::wants_run));
  uint32_t free_rows = rows_of_pass(engine, sessions, waiting);
  uint32_t free_draft = engine.most_draft;
  std::span<float> free_logits = engine.logits.values;
  const uint32_t vocabulary = engine.logits.width;
  uint32_t runs = 0;
  const size_t start = first;
  for (size_t i = 0; i < sessions.size() && free_rows > 0 && runs < engine.runs.size(); ++i) {
    const size_t index = (start + i) % sessions.size();
    Session& session = sessions[index];
    if (!session.wants_run()) continue;
    --waiting;
    const auto free_runs = static_cast<uint32_t>(engine.runs.size()) - runs;
    const uint32_t kept_for_others = std::min({waiting, free_rows - 1, free_runs - 1});
    const Rows logits{free_logits.first(size_t{1 + free_draft} * vocabulary), vocabulary};
    Run& run = engine.runs[runs];
    if (!session.begin_run(free_rows - kept_for_others, logits, run)) continue;
    if (runs++ == 0) first = index + 1;
    free_rows -= run.size();
    free_draft -= session.drafted();
    free_logits = free_logits.subspan(session.kept_logits());
  }
  return engine.runs.first(runs);
}

// Takes the pass of these runs, which belong to some of `owners`, as far as the step has room for.
void advance_pass(Engine& engine, Sessions owners, std::span<Run> runs) {
  const Status status = engine.forward.evaluate(runs);
  engine.machine.trace(THIMBLE_OPERATION_CACHE);
  // Whatever was computed while a file changed is thrown away, and so is any failure.
  const bool files_changed = engine.notice_changes();
  for (Session& session : owners) {
    if (!session.has_run()) continue;
    if (files_changed) {
      session.start_again();
      continue;
    }
    session.read_run(status);
    if (!session.is_run_read()) engine.paused = &session;
    engine.machine.trace(THIMBLE_OPERATION_CACHE);
    if (session.is_run_read() && session.is_in_step()) session.end_run();
  }
}

void restart_if_spoilt(Session& session) {
  if (session.has_run() && session.is_run_spoilt()) session.start_again();
}

// Goes on with what an earlier step had no room for. False if that is nothing. A paused pass is in
// everyone's way, so the step of any session works on it.
bool catch_up(Engine& engine, Sessions sessions) {
  if (engine.paused == nullptr && std::ranges::none_of(sessions, &Session::has_run)) return false;
  engine.notice_changes();
  if (engine.paused != nullptr) restart_if_spoilt(*engine.paused);
  for (Session& session : sessions) {
    restart_if_spoilt(session);
    if (!session.is_run_read()) continue;
    session.end_run();
    return true;
  }
  if (engine.paused == nullptr) return false;
  advance_pass(engine, {engine.paused, 1}, engine.runs);
  return true;
}

void do_step(Engine& engine, Sessions sessions, size_t& first) {
  if (const Status status = check_machine(engine.machine); !status.ok()) {
    return fail_all(sessions, status);
  }
  if (catch_up(engine, sessions)) return;
  if (!are_files_trusted(engine, sessions) || !reuse_blocks(engine, sessions)) return;
  // One session's reuse may have refused a block that another holds.
  for (Session& session : sessions) {
    if (session.wants_run()) restart_if_stale(session);
  }
  if (give_chosen_tokens(sessions)) return;
  // A run may have to clear a block and a state first.
  if (!engine.machine.pace.spend(engine.cache_work(1))) return;
  const std::span<Run> runs = gather_runs(engine, sessions, first);
  if (runs.empty()) return;
  engine.machine.pace.begin_job();
  advance_pass(engine, sessions, runs);
}

}  // namespace

void step_sessions(Engine& engine, Sessions sessions, size_t& first) {
  engine.machine.pace.begin_step();
  if (std::ranges::none_of(sessions, &Session::is_running)) return;
  for (Session& session : sessions) {
    if (session.is_running()) session.begin_step();
  }
  const Guards::Raised raised(engine.guards);
  engine.machine.trace(THIMBLE_OPERATION_CACHE);
  do_step(engine, sessions, first);
  engine.machine.trace(THIMBLE_OPERATION_NONE);
}

Status step_session(Session& session, thimble_step& step) {
  if (!session.has_request()) return invalid("the session has no request to step");
  // A request that is done reports its totals again.
  session.begin_step();
  size_t first = 0;
  step_sessions(session.engine(), {&session, 1}, first);
  return session.end_step(step);
}

}  // namespace thimble::core
