// A step: a bounded piece of work for any number of a pool's sessions, with at most one forward
// pass between them all. With a limit on its work, a pass has one run, and may take many steps.
#pragma once

#include <span>

#include "runtime/session/session.hpp"

namespace thimble::core {

// Advances each of these sessions that has a request running. Each of those is then in the step
// until the caller has taken its outcome with `end_step`.
//
// The pass has a row for each session that wants any, as far as the rows go. Those that are left
// over go first to sessions[first], and then to the ones after it. A pass moves `first` on.
void step_sessions(Engine& engine, std::span<Session> sessions, size_t& first);

// The same for one session, with its outcome.
Status step_session(Session& session, thimble_step& step);

}  // namespace thimble::core
