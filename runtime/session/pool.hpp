// The arena: this object is at its start, and deals out the rest.
//
//   | pool | states | cache tables | sessions | phases | scratch | KV blocks, unless given apart |
#pragma once

#include <span>

#include "runtime/session/settings.hpp"
#include "runtime/session/step.hpp"

namespace thimble::core {

class Pool {
 public:
  static constexpr size_t kPlannedBytes = 6016;

  // Fills in the sizes in `plan`, by laying out a pool that has no memory.
  static void measure(const Model& model, const Settings& settings, thimble_plan& plan);
  // Both buffers have the sizes that were measured.
  static Pool* create(const Model& model, const Settings& settings, const Backend& backend,
                      std::byte* arena, std::byte* kv);

  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  Status open_session(Session*& session);
  void describe(thimble_pool_stats& stats) const;

  // Steps every session that has a request running, and then calls report(session, step, status)
  // for each. Returns how many are still running.
  template <typename Report>
  uint32_t step(Report report) {
    step_sessions(engine, sessions_, first_in_step_);
    uint32_t running = 0;
    for (Session& session : sessions_) {
      if (!session.is_in_step()) continue;
      thimble_step made{};
      const Status status = session.end_step(made);
      if (session.is_running()) ++running;
      report(session, made, status);
    }
    return running;
  }

  Engine engine;

 private:
  Pool(const Model& model, const Settings& settings, std::byte* kv, Layout& layout,
       thimble_plan& plan);

  void lay_out_sessions(const Settings& settings, Layout& layout);
  void lay_out_scratch(const Settings& settings, Layout& layout);
  void fill_tables();

  std::span<Session> sessions_;
  size_t first_in_step_ = 0;
};

}  // namespace thimble::core
