#include "runtime/forward/attention.hpp"

#include <algorithm>
#include <array>

#include "backends/vector_ops.hpp"
#include "backends/widened.hpp"

namespace thimble::core {
namespace {

std::byte* ring_tile(const LayerRun& run, TileSlot slot, uint32_t block) {
  const uint32_t tiles = run.machine.ring_tiles;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): only a model with a window has a ring
  return TileRegion<std::byte>{run.view.state.data(), tiles}.tile(slot, block % tiles);
}

// The position at which the first segment starts. For a window that is the start of the ring's
// oldest tile, so it depends only on the tile that the queries are in.
uint32_t origin_of(const Shape& shape, const LayerRun& run) {
  if (!run.has_window()) return 0;
  const uint32_t tiles = run.positions.begin / kTileTokens + 1;
  return (tiles - std::min(tiles, shape.ring_tiles())) * kTileTokens;
}

}  // namespace

LayerCodec LayerRun::codec() const {
  RecentWindow recent;
  uint32_t opening = 1;
  if (format().is_banded(layer.owner)) {
    recent = {&view.state[recent_part().offset], machine.state.recent_start(positions.begin)};
    opening = view.opening;
  }
  const std::span<const float> phases =
      layer.unturned ? machine.unturned_phases : machine.block_phases[layer.shape.kind];
  const TileFormat tile = format().tile(layer.owner);
  const bool is_taken = tile.suits_kernels() || machine.backend->takes_half_slabs;
  return {is_taken ? machine.backend : find_backend("scalar"),
          &machine.rotations[layer.shape.kind],
          tile,
          layer.keys,
          layer.values,
          phases.data(),
          format().bands(layer.owner),
          recent,
          opening};
}

std::byte* LayerRun::open_tile(uint32_t head, uint32_t position) const {
  const uint32_t block = position / kBlockTokens;
  const TileSlot slot = format().slot(layer.owner, head);
  return has_window() ? ring_tile(*this, slot, block) : view.writable_tile(block, slot);
}

// Up to kMaxQueries queries that share a KV head. A head's queries are numbered token by token.
struct Attention::QueryGroup {
  const LayerRun& run;
  const Shape& shape;
  const LayerCodec& codec;
  const float* queries;
  uint32_t head;
  Range members;
  uint32_t per_token = run.layer.shape.queries_per_kv_head();

  [[nodiscard]] size_t head_size() const { return codec.format.head_size; }
  // Which row of `queries`, and of the output, belongs to the i-th member.
  [[nodiscard]] size_t row(uint32_t i) const {
    const uint32_t number = members.begin + i;
    return size_t{number / per_token} * shape.heads + size_t{head} * per_token + number % per_token;
  }
  // The i-th member sees the positions [hidden, visible).
  [[nodiscard]] uint32_t visible(uint32_t i) const {
    return run.positions.begin + (members.begin + i) / per_token + 1;
  }
  [[nodiscard]] uint32_t hidden(uint32_t i) const {
    return run.has_window() ? visible(i) - std::min(visible(i), shape.window) : 0;
  }
  [[nodiscard]] uint32_t segment_start(uint32_t index) const {
    const uint32_t start = origin_of(shape, run) + index * kSegmentTokens;
    return std::min(start, codec.own_tiles_end(start));
  }
  // How many segments the last member sees. In a banded layer the last is the recent window.
  [[nodiscard]] uint32_t segments() const {
    const uint32_t own = codec.own_tiles_end(visible(members.size() - 1)) - origin_of(shape, run);
    return ceil_div(own, kSegmentTokens) + (codec.format.is_banded() ? 1 : 0);
  }
  // Asks for the lines of the output, which another core may hold.
  void claim(float* out) const {
    widened(*codec.backend, [&] {
      for (uint32_t i = 0; i < members.size(); ++i)
        prefetch_all<true>(std::span(out + row(i) * head_size(), head_size()));
    });
  }
  void finish(uint32_t i, const Partial& total, float* sums, float* out) const {
    codec.finish(head, total, sums, out + row(i) * head_size());
  }

  static uint32_t queries_per_head(const LayerRun& run) {
    return run.positions.size() * run.layer.shape.queries_per_kv_head();
  }
  // Of the largest group, against this many positions.
  static uint64_t work(const LayerRun& run, uint32_t positions) {
    const uint32_t window = run.has_window() ? run.machine.shape().window : positions;
    return work::of_attending(std::min(queries_per_head(run), kMaxQueries),
                              run.layer.shape.head_size, std::min(positions, window));
  }
  static uint32_t count(const LayerRun& run) {
    return run.layer.shape.kv_heads * ceil_div(queries_per_head(run), kMaxQueries);
  }

  // The groups of all heads are numbered head by head.
  static QueryGroup at(const LayerRun& run, const LayerCodec& codec, const float* queries,
                       uint32_t index) {
    const uint32_t per_head = ceil_div(queries_per_head(run), kMaxQueries);
    const uint32_t first = index % per_head * kMaxQueries;
    return {run,
            run.machine.shape(),
            codec,
            queries,
            index / per_head,
            {first, std::min(first + kMaxQueries, queries_per_head(run))}};
  }
};

Attention::Attention(const Machine& machine, uint32_t context, Layout& layout)
    : machine_(&machine) {
  const LayerShape widest = machine.shape().widest();
  const uint64_t floats = uint64_t{kMaxQueries} * widest.head_size;
  // A thread's parts lie together. Beside another thread's, they would be prefetched by the wrong
  // core.
  for (uint32_t thread = 0; thread < machine.tasks.threads; ++thread) {
    const uint64_t start = layout.used();
    const Worker memory{layout.take<AttendScratch>(1), layout.take<Query>(kMaxQueries),
                        layout.take<float>(floats),    layout.take<float>(floats),
                        layout.take<float>(floats),    layout.take<float>(floats),
                        layout.take<int8_t>(floats)};
    if (thread == 0) first_worker_ = memory;
    worker_bytes_ = static_cast<size_t>(layout.used() - start);
  }
  const uint32_t segments =
      ceil_div(context, kSegmentTokens) + (machine.state.has_recent() ? 1 : 0);
  const uint64_t partials = uint64_t{segments} * widest.heads;
  partials_ = layout.take<Partial>(partials);
  partial_sums_ = layout.take<float>(partials * widest.head_size);
}

Attention::Worker Attention::worker(uint32_t index) const {
  const auto own = [&]<typename T>(std::span<T> first) {
    std::byte* start = std::as_writable_bytes(first).data() + index * worker_bytes_;
    return std::span(reinterpret_cast<T*>(start), first.size());
  };
  const Worker& w = first_worker_;
  return {own(w.scratch), own(w.queries), own(w.values), own(w.centres),
          own(w.sums),    own(w.totals),  own(w.codes)};
}

void Attention::prepare(const QueryGroup& group, const Worker& memory) {
  const size_t size = group.head_size();
  for (uint32_t n = 0; n < group.members.size(); ++n) {
    prefetch_all(std::span(group.queries + group.row(n) * size, size));
  }
  for (uint32_t n = 0; n < group.members.size(); ++n) {
    Query& query = memory.queries[n] = group.codec.prepare(
        group.head, group.queries + group.row(n) * size,
        {&memory.values[n * size], &memory.centres[n * size], &memory.codes[n * size]});
    query.visible = group.visible(n);
    query.hidden = group.hidden(n);
  }
}

Segment Attention::segment(const QueryGroup& group, uint32_t index) {
  const LayerRun& run = group.run;
  const LayerCodec& codec = group.codec;
  const uint32_t start = group.segment_start(index);
  const uint32_t end = codec.own_tiles_end(run.positions.end);
  if (start == end) return codec.recent_segment(group.head);
  const uint32_t first = start / kTileTokens;
  const TileSlot slot = run.format().slot(run.layer.owner, group.head);
  Segment segment{codec.format_of(group.head),           start,        {}, codec.phases(first),
                  std::min(kSegmentTokens, end - start), codec.opening};
  for (uint32_t i = 0; i * kTileTokens < segment.rows; ++i) {
    segment.tiles[i] =
        run.has_window() ? ring_tile(run, slot, first + i) : run.view.tile(first + i, slot);
  }
  return segment;
}

// Each task takes a group of queries through the whole context.
void Attention::attend_many(const LayerRun& run, const float* queries, float* out) const {
  const size_t size = run.layer.shape.head_size;
  const LayerCodec codec = run.codec();
  const Range due =
      machine_->pace.take(QueryGroup::count(run), QueryGroup::work(run, run.positions.end));
  machine_->tasks.run(due, [&](uint32_t index, uint32_t thread) {
    const QueryGroup group = QueryGroup::at(run, codec, queries, index);
    const Worker memory = worker(thread);
    const uint32_t count = group.members.size();
    std::array<Partial, kMaxQueries> totals{};
    std::array<Partial, kMaxQueries> partials{};
    prepare(group, memory);
    group.claim(out);
    uint32_t first = 0;  // of the members that see as far as this segment
    const uint32_t parts = group.segments();
    for (uint32_t part = 0; part < parts; ++part) {
      while (group.visible(first) <= group.segment_start(part)) ++first;
      codec.backend->attend(segment(group, part), memory.queries.subspan(first, count - first),
                            memory.scratch[0], &partials[first], &memory.sums[first * size]);
      widened(*machine_->backend, [&] {
        for (uint32_t n = first; n < count; ++n) {
          merge_segment(part == 0, partials[n], &memory.sums[n * size], totals[n],
                        memory.totals.subspan(n * size, size));
        }
      });
    }
    for (uint32_t n = 0; n < count; ++n) {
      group.finish(n, totals[n], &memory.totals[n * size], out);
    }
  });
}

// One token has too few groups to keep the threads level, so they share out the segments too.
void Attention::attend_token(const LayerRun& run, const float* queries, float* out) const {
  const LayerCodec codec = run.codec();
  const size_t size = run.layer.shape.head_size;
  const uint32_t groups = QueryGroup::count(run);
  const uint32_t parts = QueryGroup::at(run, codec, queries, 0).segments();
  const Range due = machine_->pace.take(groups * parts, QueryGroup::work(run, kSegmentTokens));
  machine_->tasks.split(due, 3, [&](Range range, uint32_t thread) {
    const Worker memory = worker(thread);
    for (uint32_t item = range.begin; item < range.end; ++item) {
      const QueryGroup group = QueryGroup::at(run, codec, queries, item / parts);
      const uint32_t part = item % parts;
      if (item == range.begin || part == 0) prepare(group, memory);
      const size_t at = group.row(0) * parts + size_t{part} * group.members.size();
      codec.backend->attend(segment(group, part), memory.queries.first(group.members.size()),
                            memory.scratch[0], &partials_[at], &partial_sums_[at * size]);
    }
  });
  // Merging a segment is about as much work as attending to a position.
  const Range due_groups = machine_->pace.take(groups, QueryGroup::work(run, parts));
  machine_->tasks.run(due_groups, [&](uint32_t index, uint32_t thread) {
    const QueryGroup group = QueryGroup::at(run, codec, queries, index);
    const auto sums = worker(thread).totals.first(size);
    group.claim(out);
    prefetch_all(partials_.subspan(group.row(0) * parts, size_t{parts} * group.members.size()));
    for (uint32_t n = 0; n < group.members.size(); ++n) {
      Partial total{};
      widened(*machine_->backend, [&] {
        for (uint32_t part = 0; part < parts; ++part) {
          const size_t at = group.row(0) * parts + size_t{part} * group.members.size() + n;
          merge_segment(part == 0, partials_[at], &partial_sums_[at * size], total, sums);
        }
      });
      group.finish(n, total, sums.data(), out);
    }
  });
}

void Attention::attend(const LayerRun& run, const float* queries, float* out) const {
  if (run.positions.size() == 1 && run.positions.end > kSegmentTokens) {
    attend_token(run, queries, out);
  } else {
    attend_many(run, queries, out);
  }
}

}  // namespace thimble::core
