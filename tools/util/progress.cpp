#include "tools/util/progress.hpp"

#include <algorithm>

#include "tools/util/observer.hpp"

namespace thimble::tools {
namespace {

Forecast*& current_forecast() {
  static thread_local Forecast* forecast = nullptr;
  return forecast;
}

}  // namespace

Forecast::Forecast(double cost) : cost_(cost) { current_forecast() = this; }

Forecast::~Forecast() { current_forecast() = nullptr; }

Progress::Progress(std::string label, uint64_t total, double cost)
    : label_(std::move(label)), total_(std::max<uint64_t>(total, 1)), cost_(cost) {}

Progress::~Progress() {
  report(true);
  if (Forecast* forecast = current_forecast()) forecast->spent_ += cost_;
}

void Progress::set(uint64_t done) {
  done_ = std::min(done, total_);
  const auto now = std::chrono::steady_clock::now();
  if (now - last_reported_ >= std::chrono::milliseconds(50)) {
    last_reported_ = now;
    report(false);
  }
  check_not_cancelled();
}

void Progress::report(bool has_ended) const {
  if (observer().progress == nullptr) return;
  const Forecast* forecast = current_forecast();
  const std::chrono::duration<double> elapsed =
      std::chrono::steady_clock::now() - (forecast != nullptr ? forecast->start_ : start_);
  thimble_progress progress = {.struct_size = sizeof progress,
                               .stage = label_.c_str(),
                               .share = static_cast<double>(done_) / static_cast<double>(total_),
                               .seconds = elapsed.count(),
                               .seconds_left = -1,
                               .has_ended = has_ended};
  if (forecast != nullptr) {
    // A search may take more steps than were foreseen.
    progress.share = (forecast->spent_ + progress.share * cost_) /
                     std::max(forecast->cost_, forecast->spent_ + cost_);
    progress.seconds_left = elapsed.count() * (1 - progress.share) / std::max(progress.share, 1e-3);
  }
  observer().progress(observer().user, &progress);
}

}  // namespace thimble::tools
