// Writes and reads one layer's tiles for one run: finds them, and shares the work among threads.
#pragma once

#include <span>

#include "runtime/base/layout.hpp"
#include "runtime/forward/machine.hpp"
#include "runtime/kv/view.hpp"

namespace thimble::core {

// One attention layer at some positions of one text.
struct LayerRun {
  const Layer& layer;
  const KvView& view;
  Range positions;
  std::byte* ring = nullptr;  // if not null, the tiles are there and not in the view's blocks

  [[nodiscard]] bool has_window() const { return layer.shape.kind == LayerKind::kWindow; }
  [[nodiscard]] LayerCodec codec(const Machine& machine) const;

  // Calls visit(part) over the positions, until it fails. A window layer goes a tile at a time,
  // because in its ring the next tile replaces one that this tile's queries still see.
  template <typename Visit>
  Status for_each_part(Visit visit) const {
    LayerRun part = *this;
    for (; part.positions.begin < positions.end; part.positions.begin = part.positions.end) {
      const uint32_t tile_end = round_up(part.positions.begin + 1, kTileTokens);
      part.positions.end = has_window() ? std::min(tile_end, positions.end) : positions.end;
      THIMBLE_TRY(visit(part));
    }
    return {};
  }
};

class Attention {
 public:
  Attention() = default;
  Attention(const Machine& machine, uint32_t context, Layout& layout);

  // Asks for what `write` is about to need.
  void prefetch(const LayerRun& run, Side side, uint32_t head) const;

  // Writes one head's key (after RoPE) or value at a position. False if it is not finite.
  [[nodiscard]] bool write(const LayerRun& run, Side side, uint32_t head, uint32_t position,
                           std::span<const float> vector) const;

  // `queries` (after RoPE) and `out` are [token][head][channel]. The run is a single part.
  void attend(const LayerRun& run, const float* queries, float* out) const;

 private:
  struct QueryGroup;

  // One thread's memory. Each span but the first has a row for each of kMaxQueries queries.
  struct Worker {
    std::span<AttendScratch> scratch;
    std::span<Query> queries;
    std::span<float> values, centres, sums, totals;
    std::span<int8_t> codes;
  };
  [[nodiscard]] Worker worker(uint32_t index) const;

  [[nodiscard]] std::byte* open_tile(const LayerRun& run, uint32_t head, uint32_t position) const;
  static void prepare(const QueryGroup& group, const Worker& memory);
  static Segment segment(const QueryGroup& group, uint32_t index);
  void attend_many(const LayerRun& run, const float* queries, float* out) const;
  void attend_token(const LayerRun& run, const float* queries, float* out) const;

  const Machine* machine_ = nullptr;
  Worker first_worker_;
  size_t worker_bytes_ = 0;  // from one thread's memory to the next one's
  // For a single token, whose segments are shared among threads: [group][segment][query].
  std::span<Partial> partials_;
  std::span<float> partial_sums_;
};

}  // namespace thimble::core
