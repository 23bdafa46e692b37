#include "tools/util/console.hpp"

#include <unistd.h>

#include <chrono>
#include <cmath>
#include <iostream>
#include <utility>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

constexpr const char* kClearLine = "\r\x1B[K";

void print_note(void* /*user*/, const char* message) {
  std::cerr << join("thimble: ", message, '\n');
}

void print_warning(void* /*user*/, const char* message) {
  std::cerr << join("thimble: warning: ", message, '\n');
}

std::string time_left(double seconds) {
  if (seconds < 0) return "";
  if (seconds >= 90) return join(", about ", std::lround(seconds / 60), " min left");
  return join(", about ", (static_cast<int>(seconds / 10) + 1) * 10, " s left");
}

void print_progress(void* /*user*/, const thimble_progress* progress) {
  static thread_local std::chrono::steady_clock::time_point last_shown;
  static thread_local bool is_drawn = false;
  if (progress->has_ended) {
    if (std::exchange(is_drawn, false)) std::cerr << kClearLine;
    return;
  }
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const std::chrono::duration<double> interval(is_terminal ? 0.25 : 10);
  const auto now = std::chrono::steady_clock::now();
  if (progress->seconds < interval.count() || now - last_shown < interval) return;
  last_shown = now;

  const auto percent = static_cast<size_t>(100 * progress->share);
  const std::string figures = join(percent, '%', time_left(progress->seconds_left));
  if (!is_terminal) return print_note(nullptr, join(progress->stage, ": ", figures).c_str());
  is_drawn = true;
  std::cerr << join(kClearLine, progress->stage, " [", std::string(percent / 4, '#'),
                    std::string(25 - percent / 4, ' '), "] ", figures);
}

}  // namespace

const thimble_observer kConsole = {.struct_size = sizeof(thimble_observer),
                                   .note = print_note,
                                   .warn = print_warning,
                                   .progress = print_progress};

}  // namespace thimble::tools
