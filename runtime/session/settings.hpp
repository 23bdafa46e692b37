// A caller's options, checked, with the defaults filled in.
#pragma once

#include "runtime/forward/machine.hpp"
#include "runtime/kv/block_cache.hpp"
#include "runtime/kv/kv_widths.hpp"

namespace thimble::core {

struct Settings {
  uint32_t context = 0;
  uint32_t batch = 0;
  uint32_t sessions = 0;
  uint32_t draft = 0;      // by default the most that is wanted, of which the plan may give fewer
  uint64_t step_work = 0;  // 0 if there is no limit
  CacheSizes cache;
  uint32_t max_input_bytes = 0;
  Tasks tasks;
  Trace trace;
  Accelerator* device = nullptr;
  KvWidths widths;

  // In one forward pass. Each session has at most one, of at least one row.
  [[nodiscard]] uint32_t most_runs() const { return step_work > 0 ? 1 : std::min(sessions, batch); }

  Status resolve(const Model& model, const thimble_options& options);
};

}  // namespace thimble::core
