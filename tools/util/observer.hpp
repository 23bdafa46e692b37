// Where a thread's notes, warnings and progress go, and who may cancel its work. It is the console,
// except within a call of the hosted library. So a task on a worker thread must report nothing.
#pragma once

#include <exception>

#include "runtime/thimble_hosted.h"

namespace thimble::tools {

const thimble_observer& observer();

// Makes `chosen` this thread's observer for as long as it lives.
class Observing {
 public:
  explicit Observing(const thimble_observer& chosen);
  Observing(const Observing&) = delete;
  Observing& operator=(const Observing&) = delete;
  ~Observing();

 private:
  thimble_observer chosen_;
  const thimble_observer* earlier_;
};

// It is no Failure, so nothing tries again or falls back after it.
struct Cancelled : std::exception {
  [[nodiscard]] const char* what() const noexcept override { return "it was cancelled"; }
};

bool is_cancelled();
void check_not_cancelled();

}  // namespace thimble::tools
