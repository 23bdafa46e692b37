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

std::span<Run> gather_runs(Engine& engine, Sessions sessions, size_t first) {
  // One session's reuse may have refused a block that another holds.
  for (Session& session : sessions) {
    if (session.wants_run()) restart_if_stale(session);
  }
  auto waiting = static_cast<uint32_t>(std::ranges::count_if(sessions, &Session::wants_run));
  uint32_t free_rows = engine.most_rows;
  uint32_t runs = 0;
  uint32_t logits_rows = 0;
  for (size_t i = 0; i < sessions.size() && free_rows > 0; ++i) {
    Session& session = sessions[(first + i) % sessions.size()];
    if (!session.wants_run()) continue;
    --waiting;
    const uint32_t kept_for_others = std::min(waiting, free_rows - 1);
    Run& run = engine.runs[runs];
    if (!session.begin_run(free_rows - kept_for_others, engine.logits[logits_rows], run)) continue;
    free_rows -= run.size();
    ++runs;
    if (session.keeps_logits_row()) ++logits_rows;
  }
  return engine.runs.first(runs);
}

void evaluate_and_commit(Engine& engine, Sessions sessions, std::span<Run> runs) {
  const Status status = engine.forward.evaluate(runs);
  engine.machine.trace(THIMBLE_OPERATION_CACHE);
  // Whatever was computed while a file changed is thrown away, and so is any failure.
  const bool files_changed = engine.notice_changes();
  for (Session& session : sessions) {
    if (!session.has_run()) continue;
    if (files_changed) {
      session.start_again();
    } else if (!status.ok()) {
      session.fail(status);
    } else {
      session.end_run();
    }
  }
}

void work(Engine& engine, Sessions sessions, size_t first) {
  if (const Status status = check_machine(engine.machine); !status.ok()) {
    return fail_all(sessions, status);
  }
  if (!are_files_trusted(engine, sessions) || !reuse_blocks(engine, sessions)) return;
  const std::span<Run> runs = gather_runs(engine, sessions, first);
  if (!runs.empty()) evaluate_and_commit(engine, sessions, runs);
}

}  // namespace

void step_sessions(Engine& engine, Sessions sessions, size_t first) {
  if (std::ranges::none_of(sessions, &Session::is_running)) return;
  for (Session& session : sessions) {
    if (session.is_running()) session.begin_step();
  }
  const Guards::Raised raised(engine.guards);
  engine.machine.trace(THIMBLE_OPERATION_CACHE);
  work(engine, sessions, first);
  engine.machine.trace(THIMBLE_OPERATION_NONE);
}

Status step_session(Session& session, thimble_step& step) {
  if (!session.has_request()) return invalid("the session has no request to step");
  // A request that is done reports its totals again.
  session.begin_step();
  step_sessions(session.engine(), {&session, 1}, 0);
  return session.end_step(step);
}

}  // namespace thimble::core
