// One layer's attention: cuts it into tasks for the array, and merges their results.
#pragma once

#include "backends/xdna/dispatch.hpp"

namespace thimble::core::xdna {

// Queries of one KV head are numbered token by token, and go in groups. Each group has a task for
// every kTaskTiles tiles that its last query sees, and one for any recent window. The cuts are at
// fixed positions, so a query's result does not depend on the batch.
class Attention {
 public:
  static uint32_t groups(uint32_t head_size, uint32_t group_size, uint32_t tokens) {
    return ceil_div(tokens * group_size, task_queries(head_size));
  }
  static uint32_t parts(uint32_t positions) {
    return ceil_div(positions, kTaskTiles * kTileTokens);
  }

  Attention(Driver& driver, const Workspace& space, const AttentionJob& job, const float* queries,
            float* out);

  // Counts `serial` up by one for each dispatch.
  DeviceStatus run(uint32_t& serial);

 private:
  struct Task {
    uint32_t head = 0;
    uint32_t first_query = 0;
    uint32_t part = 0;
  };

  [[nodiscard]] uint32_t queries_of(const Task& task) const;
  [[nodiscard]] uint32_t visible(uint32_t query) const;
  [[nodiscard]] Range positions_of(const Task& task) const;
  [[nodiscard]] bool is_last_part(const Task& task) const;
  [[nodiscard]] size_t row_offset(const Task& task, uint32_t member) const;
  [[nodiscard]] Task after(Task task) const;
  [[nodiscard]] bool is_recent(uint32_t block) const;
  [[nodiscard]] TileFormat format_at(uint32_t head, uint32_t block) const;
  [[nodiscard]] std::span<const std::byte> tile_at(uint32_t head, uint32_t block) const;
  [[nodiscard]] bool is_in_kv(const std::byte* tile) const;
  [[nodiscard]] uint32_t staging_offset(uint32_t head, uint32_t block) const;

  DeviceStatus stage_tiles();
  DeviceStatus add(const Task& task, Dispatch& dispatch) const;
  DeviceStatus merge(const Task& task, std::span<const Result, kRows> results);

  Driver& driver_;
  const Workspace& space_;
  const AttentionJob& job_;
  const float* queries_;
  float* out_;  // holds a query's sums until its last task
  uint32_t size_, group_size_, blocks_, largest_tile_;
  std::array<Partial, kTaskQueries> totals_{};
};

}  // namespace thimble::core::xdna
