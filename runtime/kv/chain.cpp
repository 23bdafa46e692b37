#include "runtime/kv/chain.hpp"

#include <algorithm>
#include <cstring>

namespace thimble::core {
namespace {

std::optional<BlockRef> in_arena(std::optional<uint32_t> number) {
  if (!number) return std::nullopt;
  return BlockRef::arena(*number);
}

}  // namespace

Chain::Chain(BlockCache& cache, uint32_t context, Layout& layout)
    : cache_(&cache),
      // One more, for the token that is drawn from the last position.
      tokens_(layout.take<Token>(context + uint64_t{1})),
      blocks_(layout.take<BlockRef>(ceil_div(context, kBlockTokens))) {}

Place Chain::place_of(uint32_t index) const {
  const uint64_t parent =
      index == 0 ? cache_->fingerprint() : cache_->record(blocks_[index - 1]).checksum;
  return {parent, index, owner_};
}

std::span<Token> Chain::restart() {
  rewind();
  length_ = 0;
  return tokens_.first(context());
}

void Chain::wipe() {
  restart();
  std::fill(tokens_.begin(), tokens_.end(), 0);
}

// ---- Slots of its own ----

std::span<std::byte> Chain::bytes_of(std::optional<BlockRef> state) const {
  return state ? cache_->slots().state(state->number()) : std::span<std::byte>();
}

bool Chain::is_only_ours(BlockRef held) const {
  return !held.in_file() && cache_->slots().holders(held.number()) == 1 && !cache_->is_pinned(held);
}

// Neighbours in a chain are best neighbours in memory, which attention then streams through.
std::optional<BlockRef> Chain::allocate_block(std::optional<BlockRef> near) const {
  const uint32_t wanted = near && !near->in_file() ? near->number() + 1 : 0;
  return in_arena(cache_->slots().allocate_block(wanted));
}

std::optional<BlockRef> Chain::copy_block(BlockRef source) const {
  const std::optional<BlockRef> copy = allocate_block(source);
  if (!copy) return std::nullopt;
  cache_->identity().format.for_each_tile([&](const TileFormat&, TileSlot slot) {
    std::memcpy(cache_->slots().memory().tile(slot, copy->number()), cache_->tile(source, slot),
                slot.bytes);
  });
  return copy;
}

std::optional<BlockRef> Chain::copy_state(std::span<const std::byte> source,
                                          std::optional<BlockRef> room) const {
  if (room) std::memcpy(bytes_of(room).data(), source.data(), source.size());
  return room;
}

std::optional<BlockRef> Chain::allocate_own_state() const {
  Slots& slots = cache_->slots();
  const std::optional<uint32_t> number = slots.allocate_state();
  if (number || !state_layout().is_only_recent()) return in_arena(number);
  slots.unpin_oldest_state();
  return in_arena(slots.allocate_state());
}

// A checksum covers whole tiles, so the rows that hold no token have to be zero.
void Chain::clear_rows_of(BlockRef block, Range rows) const {
  cache_->identity().format.for_each_tile([&](const TileFormat& format, TileSlot slot) {
    clear_rows(format, rows.begin, rows.end, cache_->slots().memory().tile(slot, block.number()));
  });
}

// ---- Evaluating ----

Status Chain::reserve(uint32_t count) {
  if (is_stateful() && !state_) {
    THIMBLE_ASSERT(is_at_resume_point());
    state_ = allocate_own_state();
    if (!state_) return {THIMBLE_CACHE_FULL, "every checkpoint is pinned or in use"};
    std::memset(bytes_of(state_).data(), 0, bytes_of(state_).size());
  }
  while (held_ * kBlockTokens < position_ + count) {
    std::optional<BlockRef> last;
    if (held_ > 0) last = blocks_[held_ - 1];
    const std::optional<BlockRef> block = allocate_block(last);
    if (!block) return {THIMBLE_CACHE_FULL, "every block of the KV cache is pinned or in use"};
    blocks_[held_++] = *block;
  }
  return {};
}

std::span<std::byte> Chain::reserve_backup() {
  if (!backup_ && cache_->spare_states() > 0) {
    backup_ = in_arena(cache_->slots().allocate_state());
    if (backup_) cache_->borrow_state();
  }
  return bytes_of(backup_);
}

KvView Chain::view(uint32_t drafted) const {
  uint32_t opening = 1;
  while (opening < length_ + drafted && tokens_[opening] == tokens_[0]) ++opening;
  return {.format = &cache_->identity().format,
          .blocks = blocks(),
          .arena = cache_->slots().memory(),
          .file = cache_->file().memory(),
          .file_epoch = cache_->file().epoch(),
          .state = bytes_of(state_),
          .opening = opening};
}

void Chain::commit(uint32_t end) {
  THIMBLE_ASSERT(committed_ <= end && end <= position_);
  const uint32_t first = committed_ / kBlockTokens;
  committed_ = end;
  for (uint32_t index = first; index < end / kBlockTokens; ++index) seal(blocks_[index], index);
  if (committed_ == position_) release_backup();
}

void Chain::take_back(uint32_t end) {
  THIMBLE_ASSERT(committed_ <= end);
  // Later tokens in the block of the last one that is kept have overwritten nothing that the recent
  // window needs.
  const bool can_cut = state_layout().is_only_recent() && position_ <= round_up(end, kBlockTokens);
  if (end < position_ && is_stateful() && !can_cut) {
    if (!backup_) return rewind();
    std::swap(state_, backup_);
    end = committed_;
  }
  end = std::min(end, position_);
  const uint32_t undone_rows = std::min(position_, round_up(end, kBlockTokens)) - end;
  position_ = end;
  release_blocks(ceil_div(end, kBlockTokens));
  if (const uint32_t row = end % kBlockTokens; undone_rows > 0) {
    clear_rows_of(blocks_[held_ - 1], {row, row + undone_rows});
  }
  commit(end);
}

// ---- Sharing with the cache ----

bool Chain::adopt_block(BlockRef block, uint32_t rows) {
  THIMBLE_ASSERT(committed_ == position_ && position_ == held_ * kBlockTokens);
  cache_->hold(block);
  if (rows < kBlockTokens) {
    // More rows are going to be written, so the block has to be open. A copy leaves the original to
    // others, who lose nothing without it if the new block starts with all of its rows.
    const bool is_cut = rows < cache_->record(block).count;
    const bool is_ours = is_only_ours(block);
    std::optional<BlockRef> copy;
    if (is_cut || !is_ours) copy = copy_block(block);
    if (copy || !is_ours) cache_->release(block);
    if (!copy && !is_ours) return false;
    block = copy.value_or(block);
    cache_->slots().reopen(block.number());
    if (is_cut) clear_rows_of(block, {rows, kBlockTokens});
  }
  // The chain holds nothing of an earlier file, or it would have been stale and been rewound.
  file_epoch_ = cache_->file().epoch();
  blocks_[held_++] = block;
  committed_ = position_ += rows;
  return true;
}

bool Chain::adopt_state(BlockRef checkpoint, bool keep) {
  THIMBLE_ASSERT(!state_);
  cache_->hold(checkpoint);
  const auto source = cache_->state(checkpoint);
  const bool is_ours = is_only_ours(checkpoint);
  if (keep || !is_ours) {
    state_ = copy_state(
        source, is_ours ? in_arena(cache_->slots().allocate_state()) : allocate_own_state());
  }
  // A pinned recent window is itself the last room that there is.
  const bool gives_way = state_layout().is_only_recent() && !checkpoint.in_file() &&
                         cache_->slots().holders(checkpoint.number()) == 1;
  if (!state_ && (is_ours || gives_way)) {
    cache_->slots().unpin(checkpoint.number());
    cache_->slots().reopen(checkpoint.number());
    state_ = checkpoint;
  } else {
    cache_->release(checkpoint);
  }
  return state_.has_value();
}

// The record gets the committed tokens that lie in the block with this index.
void Chain::seal(BlockRef block, uint32_t index) const {
  const uint32_t first = index * kBlockTokens;
  if (cache_->is_checkpoint(block)) state_layout().clear_unseen(bytes_of(block), committed_ - 1);
  cache_->seal(block, place_of(index),
               tokens_.subspan(first, std::min(kBlockTokens, committed_ - first)));
}

void Chain::seal_and_release(std::optional<BlockRef> copy) const {
  THIMBLE_ASSERT(committed_ == position_);
  if (!copy) return;
  seal(*copy, (position_ - 1) / kBlockTokens);
  cache_->release(*copy);
}

void Chain::checkpoint() {
  if (cache_->checkpoints() == 0 || is_at_resume_point()) return;
  seal_and_release(copy_state(bytes_of(state_), in_arena(cache_->slots().allocate_state())));
}

void Chain::restore_lost_pins() {
  const uint32_t index = (position_ - 1) / kBlockTokens;
  const uint64_t parent = place_of(index).parent;
  if (cache_->lost_pins().has(parent, position_, true)) checkpoint();
  // A full block needs no copy: it got its pin back when `commit` sealed it.
  if (position_ % kBlockTokens != 0 && cache_->lost_pins().has(parent, position_, false)) {
    seal_and_release(copy_block(blocks_[index]));
  }
}

void Chain::seal_end() {
  THIMBLE_ASSERT(committed_ == position_);
  if (position_ == 0) return;
  const uint32_t index = (position_ - 1) / kBlockTokens;
  if (position_ % kBlockTokens != 0) seal(blocks_[index], index);
  if (state_ && !is_at_resume_point()) seal(*state_, index);
}

// ---- Giving blocks back ----

void Chain::release_blocks(uint32_t kept) {
  while (held_ > kept) cache_->release(blocks_[--held_]);
  position_ = std::min(position_, held_ * kBlockTokens);
  committed_ = std::min(committed_, position_);
}

void Chain::release_backup() {
  if (!backup_) return;
  cache_->release(*backup_);
  cache_->return_state();
  backup_.reset();
}

void Chain::release_from(uint32_t end) {
  release_backup();
  if (state_) cache_->release(*state_);
  state_.reset();
  release_blocks(std::min(end, committed_) / kBlockTokens);
}

void Chain::rewind() {
  release_from(0);
  epoch_ = cache_->epoch();
  file_epoch_ = cache_->file().epoch();
}

bool Chain::is_stale() const {
  if (epoch_ == cache_->epoch()) return false;
  if (state_ && cache_->is_refused(*state_)) return true;
  const bool file_changed = file_epoch_ != cache_->file().epoch();
  return std::ranges::any_of(blocks(), [&](BlockRef block) {
    return (block.in_file() && file_changed) || cache_->is_refused(block);
  });
}

}  // namespace thimble::core
