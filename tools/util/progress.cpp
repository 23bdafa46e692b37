#include "tools/util/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr const char* kClearLine = "\r\x1B[K";

Forecast*& current_forecast() {
  static thread_local Forecast* forecast = nullptr;
  return forecast;
}

std::string time_left(std::chrono::duration<double> elapsed, double share_done) {
  const double seconds = elapsed.count() * (1 - share_done) / std::max(share_done, 1e-3);
  if (seconds >= 90) return join(", about ", std::lround(seconds / 60), " min left");
  return join(", about ", (static_cast<int>(seconds / 10) + 1) * 10, " s left");
}

}  // namespace

Forecast::Forecast(double cost) : cost_(cost) { current_forecast() = this; }

Forecast::~Forecast() { current_forecast() = nullptr; }

Progress::Progress(std::string label, uint64_t total, double cost)
    : label_(std::move(label)),
      total_(std::max<uint64_t>(total, 1)),
      cost_(cost),
      terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (Forecast* forecast = current_forecast()) forecast->spent_ += cost_;
  if (drawn_) std::cerr << kClearLine;
}

void Progress::set(uint64_t done) {
  done_ = std::min(done, total_);
  Forecast* forecast = current_forecast();
  auto& last = forecast != nullptr ? forecast->last_shown_ : last_;
  const auto now = std::chrono::steady_clock::now();
  if (now - last < std::chrono::milliseconds(terminal_ ? 250 : 10000)) return;
  last = now;

  double share = static_cast<double>(done_) / static_cast<double>(total_);
  std::string left;
  if (forecast != nullptr) {
    // A search may take more steps than were foreseen.
    share =
        (forecast->spent_ + share * cost_) / std::max(forecast->cost_, forecast->spent_ + cost_);
    left = time_left(now - forecast->start_, share);
  }
  const auto percent = static_cast<size_t>(100 * share);
  if (!terminal_) {
    note(join(label_, ": ", percent, '%', left));
    return;
  }
  drawn_ = true;
  std::cerr << join(kClearLine, label_, " [", std::string(percent / 4, '#'),
                    std::string(25 - percent / 4, ' '), "] ", percent, '%', left);
}

}  // namespace thimble::tools
