// Fills a chain with cached blocks that match its tokens, one validated block at a time.
//
// Where there is a state, the blocks are of no use without the one that goes with them. So the
// reuse first chooses a checkpoint or a resume point, then takes the blocks up to it, and last the
// checkpoint.
#pragma once

#include <optional>

#include "runtime/kv/chain.hpp"

namespace thimble::core {

struct FoundCheckpoint {
  BlockRef checkpoint;
  uint32_t position = 0;  // 0 if there is none
  uint32_t matched = 0;   // how far the cached blocks go, which may be further
};

// The furthest checkpoint along a chain's tokens, up to `limit`, that has all the blocks before it.
// Nothing is validated. `may_cut` is as for BlockCache::find_checkpoint.
FoundCheckpoint last_checkpoint(const Chain& chain, uint32_t limit, bool may_cut = false);

class Reuse {
 public:
  enum class Outcome : uint8_t { kMore, kRefused, kDone };

  Reuse() = default;
  // No position from `limit` on is taken. With `resumes`, the checkpoint that it will find is the
  // session's own last state, of which no copy needs to stay cached.
  Reuse(uint32_t limit, bool resumes) : limit_(limit), ceiling_(limit), resumes_(resumes) {}

  [[nodiscard]] uint32_t limit() const { return limit_; }
  // With a state: how far the cached blocks went, though reuse ends at the checkpoint before that.
  [[nodiscard]] uint32_t matched() const { return matched_; }

  // The chain holds only full blocks, and no state.
  Outcome take_next(Chain& chain);

 private:
  static Outcome take_block(Chain& chain, uint32_t limit);
  Outcome take_state(Chain& chain);

  uint32_t limit_ = 0;
  uint32_t ceiling_ = 0;            // for the target; it falls whenever a checkpoint is of no use
  std::optional<uint32_t> target_;  // the position of the chosen checkpoint
  uint32_t matched_ = 0;
  bool resumes_ = false;
};

}  // namespace thimble::core
