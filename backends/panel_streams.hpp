// The order in which a product with one token reads a matrix.
//
// Such a product waits on memory, and processors differ in what brings it fastest. So the panels
// may be cut into several parts, and a kernel then takes a strip from each part in turn.
#pragma once

#include "backends/backend.hpp"

namespace thimble::core {

inline constexpr uint32_t kMostStreams = 4;

struct Streams {
  uint32_t count;  // of parts
  uint32_t ahead;  // how many bytes ahead each is prefetched, into the first-level cache
};

// Intel's own prefetcher runs only so far ahead in any one stream: on Emerald Rapids four give 1.4
// times the bandwidth of one. Zen 3 does as well with these as with one.
inline constexpr Streams kFourStreams = {kMostStreams, 1024};
// Zen 4 needs the short distance that stream_ahead explains.
inline constexpr Streams kOneNearStream = {1, 1280};
// Zen 5 decodes 1.5 times as fast with this as with four streams.
inline constexpr Streams kOneFarStream = {1, 8192};

// One panel from each part.
struct PanelGroup {
  uint32_t first;
  uint32_t step;
  uint32_t count;

  [[nodiscard]] size_t panel(size_t stream) const { return first + stream * step; }
};

template <typename Visit>
void for_each_panel_group(Range panels, Streams streams, Visit visit) {
  const uint32_t step = ceil_div(panels.size(), streams.count);
  for (uint32_t first = panels.begin; first < panels.begin + step; ++first) {
    visit(PanelGroup{first, step, ceil_div(panels.end - first, step)});
  }
}

}  // namespace thimble::core
