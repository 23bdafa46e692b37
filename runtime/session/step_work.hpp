// How much work a pool's steps have, worked out before there is a pool. runtime/forward/work.hpp
// has the units.
#pragma once

#include "runtime/session/settings.hpp"

namespace thimble::core {

class StepWork {
 public:
  // Both have to outlive this object, which follows changes to the settings' batch and draft.
  StepWork(const Model& model, const Settings& settings);

  // Lowers `batch` until each piece of a pass fits the settings' limit, if they have one.
  Status fit_batch(uint32_t& batch) const;

  // These two are at the end of the context, and have no grammar.
  [[nodiscard]] uint64_t of_token() const { return of_pass(1, 1); }
  [[nodiscard]] uint64_t of_longest_step() const;

 private:
  [[nodiscard]] uint64_t of_caching(uint32_t rows) const;
  [[nodiscard]] uint64_t of_pass(uint32_t rows, uint32_t logit_rows) const;
  [[nodiscard]] uint64_t of_largest_piece(uint32_t rows) const;

  const Model& model_;
  const Settings& settings_;
  uint64_t block_bytes_ = 0;
  uint64_t state_bytes_ = 0;
};

}  // namespace thimble::core
