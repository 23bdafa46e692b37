// The input of a forward pass.
//
// A run is some consecutive tokens of one text. A batch is any number of runs, whose tokens are the
// rows of every matrix product:
//
//   row      0     1     2     3     4     5
//         | run 0: a prompt's tokens | run 1 | run 2 |
//
// Only attention and the recurrent layers look from one row to another, and never beyond a run. So
// no result depends on what else is in the batch.
#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <span>
#include <utility>

#include "runtime/base/pace.hpp"
#include "runtime/forward/work.hpp"
#include "runtime/kv/state_layout.hpp"
#include "runtime/kv/view.hpp"

namespace thimble::core {

inline constexpr Status kNotFinite = {
    THIMBLE_NON_FINITE, "the model computed a value that is not finite, or too large to store"};

struct Run {
  static constexpr size_t kPlannedBytes = 192;

  std::span<const Token> tokens;
  KvView view;            // holds all earlier positions, and has room for these
  uint32_t position = 0;  // of the first token

  // The logits of the last `logit_rows` tokens are written to `logits`. If the model has shared
  // layers, those tokens are in one block: by the time that such a layer reads a ring or a recent
  // window, its owner has replaced what the queries of an earlier block would see.
  uint32_t logit_rows = 0;
  float* logits = nullptr;

  // If it is not empty, this receives the state as it is just before `backup_position`, which is
  // one of the run's positions.
  std::span<std::byte> backup;
  uint32_t backup_position = 0;

  // The pass sets these two. A run that fails has spoilt its view, but no other run.
  uint32_t first_row = 0;
  Status status;

  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(tokens.size()); }
  [[nodiscard]] Range positions() const { return {position, position + size()}; }
  [[nodiscard]] uint32_t row_of(uint32_t at) const { return first_row + (at - position); }

  // For a layer that is about to change its parts of the state: calls advance(positions) over all
  // of the run, and copies those parts into the backup when the time has come.
  template <typename Advance>
  Status with_backup(Pace& pace, std::initializer_list<StatePart> parts, Advance advance) const {
    if (backup.empty()) return advance(positions());
    if (backup_position > position) THIMBLE_TRY(advance(Range{position, backup_position}));
    for (const StatePart part : parts) {
      if (!pace.takes(work::kByte * part.bytes)) continue;
      std::memcpy(backup.data() + part.offset, view.state.data() + part.offset, part.bytes);
    }
    return advance(Range{backup_position, positions().end});
  }
};

struct Batch {
  // Gives each run its rows.
  explicit Batch(std::span<Run> all) : runs(all) {
    for (Run& run : runs) {
      THIMBLE_ASSERT(run.size() > 0 && run.logit_rows <= run.size());
      run.first_row = rows;
      rows += run.size();
    }
  }

  [[nodiscard]] const Run& run_of(uint32_t row) const {
    return *std::partition_point(runs.begin(), runs.end(),
                                 [&](const Run& run) { return run.first_row + run.size() <= row; });
  }
  [[nodiscard]] bool wants_logits() const {
    return std::ranges::any_of(runs, [](const Run& run) { return run.logit_rows > 0; });
  }
  [[nodiscard]] bool has_all_failed() const {
    return std::ranges::none_of(runs, [](const Run& run) { return run.status.ok(); });
  }

  // Calls work(run) for each run that has not failed. A value that is not finite fails only that
  // run. Any other failure is a device's, and is returned at once.
  template <typename Work>
  Status for_each_run(Work work) const {
    for (Run& run : runs) {
      if (run.status.ok()) run.status = work(std::as_const(run));
      if (!run.status.ok() && run.status.code != THIMBLE_NON_FINITE) return run.status;
    }
    return {};
  }

  std::span<Run> runs;
  uint32_t rows = 0;
};

}  // namespace thimble::core
