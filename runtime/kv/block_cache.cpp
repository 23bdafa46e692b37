#include "runtime/kv/block_cache.hpp"

#include <algorithm>

namespace thimble::core {

BlockCache::BlockCache(const CacheIdentity& identity, const StateLayout& state_layout,
                       const CacheSizes& sizes, std::byte* tiles, std::byte* states, Layout& layout)
    : identity_(&identity),
      state_layout_(&state_layout),
      fingerprint_(identity.fingerprint()),
      slots_(identity, {tiles, sizes.blocks, states}, sizes.states, layout),
      lost_pins_(sizes.blocks + sizes.states, layout),
      file_(sizes.file_records, layout),
      checkpoints_(sizes.checkpoints) {}

const BlockRecord& BlockCache::record(BlockRef block) const {
  return block.in_file() ? file_.records()[block.number()].block : slots_.record(block.number());
}

TileRegion<const std::byte> BlockCache::memory_of(BlockRef block) const {
  return block.in_file() ? file_.memory() : slots_.memory().read_only();
}

const std::byte* BlockCache::tile(BlockRef block, TileSlot slot) const {
  return memory_of(block).tile(slot, block.number());
}

std::span<const std::byte> BlockCache::state(BlockRef checkpoint) const {
  return memory_of(checkpoint).state(checkpoint.number(), identity_->state_bytes);
}

size_t BlockCache::bytes_of(BlockRef block) const {
  return is_checkpoint(block) ? state(block).size() : identity_->format.block_bytes();
}

bool BlockCache::is_checkpoint(BlockRef block) const {
  return block.number() >= memory_of(block).capacity;
}

bool BlockCache::is_sealed(BlockRef block) const {
  return block.in_file() ? !is_refused(block) : slots_.is_sealed(block.number());
}

bool BlockCache::is_refused(BlockRef block) const {
  return block.in_file() ? file_.is_refused(block.number()) : slots_.is_refused(block.number());
}

bool BlockCache::is_pinned(BlockRef block) const {
  if (!is_sealed(block)) return false;
  return block.in_file() ? file_.is_pinned(block.number()) : slots_.is_pinned(block.number());
}

void BlockCache::hold(BlockRef block) {
  if (!block.in_file()) slots_.hold(block.number());
}

void BlockCache::release(BlockRef block) {
  if (!block.in_file()) slots_.release(block.number());
}

void BlockCache::pin(BlockRef block) {
  if (block.in_file()) {
    file_.pin(block.number());
  } else {
    slots_.pin(block.number());
  }
}

void BlockCache::unpin_all() {
  slots_.unpin_all();
  file_.unpin_all();
  lost_pins_.clear();
}

void BlockCache::seal(BlockRef block, const Place& place, std::span<const Token> tokens) {
  BlockRecord made{0, place.parent, place.index, static_cast<uint32_t>(tokens.size()), {}};
  std::copy(tokens.begin(), tokens.end(), made.tokens.begin());
  made.checksum = block_checksum(*identity_, made, memory_of(block), block.number());
  slots_.seal(block.number(), made, place.owner);
  const bool was_pinned = lost_pins_.remove(made.checksum);
  if (was_pinned && (!is_checkpoint(block) || can_pin_state())) pin(block);
}

BlockCache::Match BlockCache::find(const Place& place, std::span<const Token> tokens) const {
  return search(false, true, place, tokens);
}

BlockCache::Match BlockCache::find_checkpoint(const Place& place, std::span<const Token> tokens,
                                              bool may_cut) const {
  return search(true, may_cut && state_layout_->is_only_recent(), place, tokens);
}

BlockCache::Match BlockCache::search(bool checkpoints, bool may_cut, const Place& place,
                                     std::span<const Token> tokens) const {
  Match best;
  const auto consider = [&](BlockRef block) {
    const BlockRecord& candidate = record(block);
    if (candidate.parent != place.parent || candidate.index != place.index) return;
    if (!is_sealed(block)) return;
    const bool is_shared = block.in_file() || is_pinned(block);
    if (!is_shared && slots_.owner(block.number()) != place.owner) return;
    const auto held = std::span(candidate.tokens).first(std::min(candidate.count, kBlockTokens));
    const auto common = static_cast<uint32_t>(
        std::mismatch(held.begin(), held.end(), tokens.begin(), tokens.end()).first - held.begin());
    const bool is_usable = may_cut || common == held.size();
    if (is_usable && common > best.tokens) best = {block, common};
  };
  // The file goes first and so wins ties: its blocks cost no arena.
  const Range in_file = checkpoints ? file_.of_states() : file_.of_blocks();
  const Range in_arena = checkpoints ? slots_.of_states() : slots_.of_blocks();
  for (uint32_t i = in_file.begin; i < in_file.end; ++i) consider(BlockRef::file(i));
  for (uint32_t i = in_arena.begin; i < in_arena.end; ++i) consider(BlockRef::arena(i));
  return best;
}

bool BlockCache::validate(BlockRef block) {
  const BlockRecord claimed = record(block);
  if (block_checksum(*identity_, claimed, memory_of(block), block.number()) == claimed.checksum) {
    return true;
  }
  count_refusals(THIMBLE_REFUSAL_CHECKSUM, 1);
  refuse(block);
  if (block.in_file() && !is_auditing()) audited_ = 0;
  // A checkpoint is checked as it is copied, and nothing is ever computed from it in place.
  if (is_checkpoint(block)) return false;
  refuse_descendants(claimed);
  return false;
}

void BlockCache::refuse(BlockRef block) {
  ++refusal_epoch_;
  if (is_pinned(block)) lost_pins_.add(record(block), is_checkpoint(block));
  if (block.in_file()) {
    file_.refuse(block.number());
  } else {
    slots_.refuse(block.number());
  }
}

// If the damage came while the ancestor was in use, its descendants have good checksums over wrong
// values, and would chain on to its recomputed twin.
void BlockCache::refuse_descendants(const BlockRecord& ancestor) {
  // A checkpoint with the ancestor's parent was taken within the ancestor or within another child
  // of that parent. Its record does not say which, so it is refused too.
  for (uint32_t i = slots_.of_states().begin; i < slots_.of_states().end; ++i) {
    if (slots_.is_sealed(i) && slots_.record(i).parent == ancestor.parent) {
      refuse(BlockRef::arena(i));
    }
  }
  slots_.for_each_descendant(ancestor, [&](uint32_t number) { refuse(BlockRef::arena(number)); });
}

void BlockCache::refuse_arena() {
  for (uint32_t i = 0; i < slots_.size(); ++i) {
    if (!slots_.is_free(i)) refuse(BlockRef::arena(i));
  }
}

void BlockCache::attach(const std::byte* start, std::span<const StoredRecord> records,
                        TileRegion<const std::byte> tiles) {
  file_.attach(start, records, tiles);
  audited_ = file_.size();
  RecordRepair repair;
  for (uint32_t i = 0; i < file_.size(); ++i) {
    if (!file_.is_refused(i)) continue;
    count_refusals(THIMBLE_REFUSAL_CHECKSUM, 1);
    const StoredRecord meant = repair(records[i]);
    if (meant.is_pinned()) lost_pins_.add(meant.block, is_checkpoint(BlockRef::file(i)));
  }
}

void BlockCache::count_refusals(thimble_refusal reason, uint64_t count) {
  refusals_[static_cast<size_t>(reason)] += count;
}

uint32_t BlockCache::audit_step() {
  uint32_t refused = 0;
  for (size_t bytes = 0; is_auditing() && bytes < kStepBytes; ++audited_) {
    const BlockRef block = BlockRef::file(audited_);
    if (!is_pinned(block)) continue;
    if (!validate(block)) ++refused;
    bytes += bytes_of(block);
  }
  return refused;
}

uint32_t BlockCache::spare_states() const {
  return checkpoints_ - std::min(checkpoints_, slots_.pinned_states() + borrowed_states_);
}

void BlockCache::describe(thimble_pool_stats& stats) const {
  slots_.describe(stats);
  stats.file_blocks = file_.of_blocks().size();
  std::copy(refusals_.begin(), refusals_.end(), stats.refused_blocks);
}

}  // namespace thimble::core
