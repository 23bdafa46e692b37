// Lets the caller of a long computation feed a watchdog while it lasts.
#pragma once

#include <algorithm>

#include "backends/backend.hpp"

namespace thimble::core {

// The most multiply-adds between two beats, unless one panel takes more.
inline constexpr uint64_t kWorkPerBeat = 1U << 19U;

struct Heartbeat {
  void (*call)(void* user) = nullptr;
  void* user = nullptr;

  void beat() const {
    if (call != nullptr) call(user);
  }

  // A whole product, in parts with a beat before each and after the last.
  void multiply(const Backend& backend, const Matrix& matrix, const Activations& input,
                float* out) const {
    const uint64_t panel_work = uint64_t{kPanelRows} * matrix.columns * input.tokens;
    const auto panels_per_beat =
        static_cast<uint32_t>(kWorkPerBeat / std::min(panel_work, kWorkPerBeat));
    const uint32_t step = call != nullptr ? panels_per_beat : matrix.panels();
    for (uint32_t first = 0; first < matrix.panels(); first += step) {
      beat();
      backend.multiply(matrix, {first, std::min(first + step, matrix.panels())}, input, out);
    }
    beat();
  }
};

}  // namespace thimble::core
