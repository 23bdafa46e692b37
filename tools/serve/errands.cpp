#include "tools/serve/errands.hpp"

#include <thread>

#include "tools/serve/scheduler.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// So that the loop does not spin while a file is being loaded.
constexpr std::chrono::milliseconds kBlockedRest{2};

}  // namespace

void Errands::drop_abandoned() {
  waiting_.remove_if([](const Errand& errand) { return errand.exchange->is_gone(); });
}

void Errands::add(std::shared_ptr<Exchange> exchange, Work work) {
  drop_abandoned();
  if (waiting_.size() >= places_) throw ApiError(503, "server_busy", "the queue is full");
  waiting_.push_back({std::move(exchange), std::move(work)});
}

bool Errands::work() {
  drop_abandoned();
  if (waiting_.empty()) return false;
  const Errand& next = waiting_.front();
  Outcome outcome = Outcome::kDone;
  try {
    outcome = next.work();
  } catch (const ApiError& error) {
    next.exchange->respond(error_response(error));
  } catch (const Failure& failure) {
    next.exchange->respond(error_response(error_of(failure.status, failure.what(), "")));
  }
  if (outcome == Outcome::kBlocked) std::this_thread::sleep_for(kBlockedRest);
  if (outcome == Outcome::kDone) {
    waiting_.pop_front();
  } else {
    waiting_.splice(waiting_.end(), waiting_, waiting_.begin());
  }
  zero_unused_stack();
  return true;
}

void Errands::fail_all(const ApiError& error) {
  for (const Errand& errand : waiting_) errand.exchange->respond(error_response(error));
  waiting_.clear();
}

}  // namespace thimble::tools
