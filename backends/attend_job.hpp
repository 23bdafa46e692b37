// The arguments of one Backend::attend call, as its kernels pass them round.
#pragma once

#include "backends/backend.hpp"

namespace thimble::core {

struct AttendJob {
  const Segment& segment;
  std::span<const Query> queries;
  AttendScratch& scratch;
  size_t tiles =
      ceil_div(segment.visible(queries.back()), kTileTokens);  // that the last query sees

  [[nodiscard]] size_t head_size() const { return segment.format.head_size; }
  [[nodiscard]] const std::byte* side(size_t tile, Side which) const {
    return segment.tiles[tile] + segment.format.offset(which);
  }
  [[nodiscard]] bool is_banded() const { return segment.format.is_banded(); }
  [[nodiscard]] BandWidths bands(Side which) const { return segment.format.bands.of(which); }
  // How many of a tile's rows are among the segment's first `end`.
  [[nodiscard]] static size_t rows_before(size_t end, size_t tile) {
    const size_t start = tile * kTileTokens;
    return std::clamp<size_t>(end, start, start + kTileTokens) - start;
  }
  // How many rows of a tile a query sees.
  [[nodiscard]] size_t rows(size_t query, size_t tile) const {
    return rows_before(segment.visible(queries[query]), tile);
  }
  // The side that is read after this one. All keys are read before all values. After the last
  // values it guesses where the next segment starts, which is only good for a prefetch.
  [[nodiscard]] const std::byte* side_after(size_t tile, Side which) const {
    if (tile + 1 < tiles) return side(tile + 1, which);
    if (which == Side::kKey) return side(0, Side::kValue);
    return segment.tiles[tile] + (tiles == kSegmentTiles ? segment.format.bytes() : 0);
  }
  // Where the same place in the next segment is likely to be.
  [[nodiscard]] size_t prefetch_distance() const { return kSegmentTiles * segment.format.bytes(); }
};

// For kernels that do all of their own prefetching.
struct NoLookahead {
  explicit NoLookahead(const AttendJob& /*job*/) {}
  void fetch_for(size_t /*query*/, size_t /*lines*/) {}
};

// Cuts `count` queries into bundles of kMost, and then of 4, 3, 2 or 1, so that a kernel can keep a
// bundle's sums in registers. Calls visit(first, size) for each, with the size as a constant.
template <size_t kMost, typename Visit>
void for_each_bundle(size_t count, Visit visit, size_t first = 0) {
  for (; first + kMost <= count; first += kMost)
    visit(first, std::integral_constant<size_t, kMost>());
  if constexpr (kMost > 1) for_each_bundle<std::min<size_t>(kMost - 1, 4)>(count, visit, first);
}

}  // namespace thimble::core
