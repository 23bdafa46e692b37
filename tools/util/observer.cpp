#include "tools/util/observer.hpp"

#include <utility>

#include "tools/util/console.hpp"

namespace thimble::tools {
namespace {

const thimble_observer*& current_observer() {
  static thread_local const thimble_observer* current = &kConsole;
  return current;
}

}  // namespace

const thimble_observer& observer() { return *current_observer(); }

Observing::Observing(const thimble_observer& chosen)
    : chosen_(chosen), earlier_(std::exchange(current_observer(), &chosen_)) {}

Observing::~Observing() { current_observer() = earlier_; }

bool is_cancelled() {
  return observer().is_cancelled != nullptr && observer().is_cancelled(observer().user);
}

void check_not_cancelled() {
  if (is_cancelled()) throw Cancelled();
}

}  // namespace thimble::tools
