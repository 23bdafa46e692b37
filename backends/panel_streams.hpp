// The order in which a product with one token reads a matrix.
//
// Such a product waits on memory. A processor's own prefetcher runs only so far ahead in any one
// stream, so several streams side by side bring more: on Emerald Rapids four give 1.4 times the
// bandwidth of one. The panels are therefore cut into parts, and a kernel takes a strip from each
// part in turn.
#pragma once

#include "backends/backend.hpp"

namespace thimble::core {

inline constexpr uint32_t kMostStreams = 4;

// One panel from each part.
struct PanelGroup {
  uint32_t first;
  uint32_t step;
  uint32_t count;

  [[nodiscard]] size_t panel(size_t stream) const { return first + stream * step; }
};

template <typename Visit>
void for_each_panel_group(Range panels, Visit visit) {
  const uint32_t step = ceil_div(panels.size(), kMostStreams);
  for (uint32_t first = panels.begin; first < panels.begin + step; ++first) {
    visit(PanelGroup{first, step, ceil_div(panels.end - first, step)});
  }
}

}  // namespace thimble::core
