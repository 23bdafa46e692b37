#include "runtime/kv/pinning.hpp"

#include "runtime/kv/reuse.hpp"

namespace thimble::core {
namespace {

// False, with nothing pinned, if fewer than `to_spare` states would be left.
bool pin_checkpoint(BlockCache& cache, BlockRef checkpoint, uint32_t to_spare) {
  const bool takes_room = !checkpoint.in_file() && !cache.is_pinned(checkpoint);
  if (takes_room && cache.spare_states() <= to_spare) return false;
  cache.pin(checkpoint);
  return true;
}

// A prompt that goes on from a pinned text may cut its last words into other tokens. So the
// checkpoint before the last is pinned too, if one is to spare.
Status pin_checkpoints(const Chain& chain) {
  BlockCache& cache = chain.cache();
  const FoundCheckpoint last = last_checkpoint(chain, chain.position());
  if (last.position != chain.position()) {
    return damaged("the request's state is no longer cached: evaluate it again");
  }
  if (!pin_checkpoint(cache, last.checkpoint, 0)) {
    return {THIMBLE_CACHE_FULL, "there are too few checkpoints to pin another",
            cache.checkpoints() + uint64_t{1}, cache.checkpoints()};
  }
  const FoundCheckpoint earlier = last_checkpoint(chain, chain.position() - 1);
  if (earlier.position > 0) pin_checkpoint(cache, earlier.checkpoint, 1);
  return {};
}

// The same for recent windows, which a pin can do without. The last one serves all of its block, so
// the earlier one is needed only if it lies in the block before.
void pin_recent_windows(const Chain& chain) {
  const FoundCheckpoint last = last_checkpoint(chain, chain.position());
  if (last.position == 0) return;
  chain.cache().pin(last.checkpoint);
  const uint32_t block_start = (last.position - 1) / kBlockTokens * kBlockTokens;
  const FoundCheckpoint earlier = last_checkpoint(chain, block_start);
  if (earlier.position > 0 && last.position - earlier.position < kBlockTokens) {
    pin_checkpoint(chain.cache(), earlier.checkpoint, 1);
  }
}

}  // namespace

Status pin_chain(const Chain& chain) {
  if (chain.state_layout().is_only_recent()) {
    pin_recent_windows(chain);
  } else if (chain.is_stateful()) {
    THIMBLE_TRY(pin_checkpoints(chain));
  }
  for (const BlockRef block : chain.blocks()) chain.cache().pin(block);
  return {};
}

}  // namespace thimble::core
