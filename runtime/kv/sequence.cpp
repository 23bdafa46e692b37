#include "runtime/kv/sequence.hpp"

#include <algorithm>

namespace thimble::core {

std::span<Token> Sequence::restart() {
  rewind();
  length_ = 0;
  return tokens_.first(context());
}

bool Sequence::is_stale() const {
  if (epoch_ == cache_->epoch()) return false;
  if (state_ && cache_->is_refused(*state_)) return true;
  const auto held = blocks();
  return std::any_of(held.begin(), held.end(), [&](BlockRef block) {
    return (block.in_file() && file_epoch_ != cache_->file_epoch()) || cache_->is_refused(block);
  });
}

void Sequence::drop_last() {
  cache_->release(blocks_[--held_]);
  position_ = std::min(position_, held_ * kBlockTokens);
}

void Sequence::drop_state() {
  if (state_) cache_->release(*state_);
  state_.reset();
  target_.reset();
  ceiling_ = kMaxContext;
  matched_ = 0;
}

void Sequence::rewind() {
  drop_state();
  resumed_ = false;
  while (held_ > 0) drop_last();
  epoch_ = cache_->epoch();
  file_epoch_ = cache_->file_epoch();
}

BlockCache::Place Sequence::place_of(uint32_t index) const {
  const uint64_t parent =
      index == 0 ? cache_->fingerprint() : cache_->record(blocks_[index - 1]).checksum;
  return {parent, index, owner_};
}

Sequence::Stop Sequence::last_checkpoint(uint32_t limit) const {
  Stop stop;
  uint64_t parent = cache_->fingerprint();
  for (uint32_t index = 0; is_stateful() && stop.matched == index * kBlockTokens; ++index) {
    const auto wanted = tokens_.subspan(stop.matched, std::min(kBlockTokens, limit - stop.matched));
    const bool is_held = index < std::min(held_, position_ / kBlockTokens);
    const BlockCache::Match block =
        is_held ? BlockCache::Match{blocks_[index], static_cast<uint32_t>(wanted.size())}
                : cache_->find({parent, index, owner_}, wanted);
    if (block.tokens == 0) break;
    const BlockCache::Match found =
        cache_->find_checkpoint({parent, index, owner_}, wanted.first(block.tokens));
    if (found.tokens > 0) stop = {found.block, stop.matched + found.tokens, stop.matched};
    stop.matched += block.tokens;
    parent = cache_->record(block.block).checksum;
  }
  return stop;
}

Sequence::Reuse Sequence::reuse_block(uint32_t limit) {
  if (!is_stateful()) return take_block(limit);
  if (!target_) {
    const Stop stop = last_checkpoint(std::min(limit, ceiling_));
    target_ = stop.position;
    matched_ = std::max(matched_, stop.matched);
    while (held_ * kBlockTokens > stop.position) drop_last();
  }
  const Reuse outcome = take_block(target_.value_or(0));
  return outcome == Reuse::kDone ? take_state() : outcome;
}

// Since the target was chosen, a block or the checkpoint may have been refused or evicted.
Sequence::Reuse Sequence::take_state() {
  if (position_ == 0) return Reuse::kDone;
  const uint32_t index = (position_ - 1) / kBlockTokens;
  const auto tail = tokens_.first(position_).subspan(size_t{index} * kBlockTokens);
  const BlockCache::Match found = cache_->find_checkpoint(place_of(index), tail);
  const bool is_there = found.tokens == tail.size();
  const bool is_valid = is_there && cache_->validate(found.block);
  if (is_valid) {
    cache_->hold(found.block);
    state_ = cache_->reopen_state(found.block, !resumed_);
    if (state_) return Reuse::kDone;
    cache_->release(found.block);
  }
  const bool refused = is_there && !is_valid;
  // A refused checkpoint is not found again, and may have a good twin.
  ceiling_ = refused ? position_ : position_ - 1;
  target_.reset();
  resume_blocks();
  return refused ? Reuse::kRefused : Reuse::kMore;
}

Sequence::Reuse Sequence::take_block(uint32_t limit) {
  const auto wanted = tokens_.subspan(position_, std::min(kBlockTokens, limit - position_));
  const BlockCache::Match match = cache_->find(place_of(held_), wanted);
  if (match.tokens == 0) return Reuse::kDone;
  if (!cache_->validate(match.block)) return Reuse::kRefused;
  // It holds nothing of an earlier file, or it would have been rewound.
  file_epoch_ = cache_->file_epoch();
  cache_->hold(match.block);
  BlockRef block = match.block;
  if (match.tokens < kBlockTokens) {
    const std::optional<BlockRef> opened = cache_->reopen(block, match.tokens);
    if (!opened) {
      cache_->release(block);
      return Reuse::kDone;
    }
    block = *opened;
  }
  blocks_[held_++] = block;
  position_ += match.tokens;
  return match.tokens == kBlockTokens ? Reuse::kMore : Reuse::kDone;
}

Status Sequence::reserve(uint32_t count) {
  if (is_stateful() && !state_) {
    state_ = cache_->allocate_state({});
    if (!state_) return {THIMBLE_CACHE_FULL, "every checkpoint is pinned or in use"};
  }
  while (held_ * kBlockTokens < position_ + count) {
    const std::optional<BlockRef> block =
        cache_->allocate(held_ > 0 ? std::optional(blocks_[held_ - 1]) : std::nullopt);
    if (!block) {
      return {THIMBLE_CACHE_FULL, "every block of the KV cache is pinned or in use"};
    }
    blocks_[held_++] = *block;
  }
  return {};
}

void Sequence::seal(BlockRef block, uint32_t index) {
  const uint32_t first = index * kBlockTokens;
  cache_->seal(block, place_of(index),
               tokens_.subspan(first, std::min(kBlockTokens, position_ - first)));
}

void Sequence::advance(uint32_t count) {
  const uint32_t first = position_ / kBlockTokens;
  position_ += count;
  for (uint32_t index = first; index < position_ / kBlockTokens; ++index)
    seal(blocks_[index], index);
}

void Sequence::checkpoint() {
  if (checkpoints_ == 0) return;
  if (const std::optional<BlockRef> copy = cache_->allocate_state(state())) {
    seal(*copy, (position_ - 1) / kBlockTokens);
    cache_->release(*copy);
  }
}

uint32_t Sequence::next_lost_pin() const {
  uint32_t next = kMaxContext;
  for (const BlockCache::LostPin& pin : cache_->lost_pins()) {
    if (pin.end > position_) next = std::min(next, pin.end);
  }
  return next;
}

void Sequence::restore_lost_pins() {
  const uint32_t index = (position_ - 1) / kBlockTokens;
  const auto is_lost = [&](bool is_checkpoint) {
    const auto lost = cache_->lost_pins();
    return std::any_of(lost.begin(), lost.end(), [&](const BlockCache::LostPin& pin) {
      return pin.end == position_ && pin.is_checkpoint == is_checkpoint &&
             pin.parent == place_of(index).parent;
    });
  };
  if (is_lost(true)) checkpoint();
  // A full block has just been sealed.
  if (position_ % kBlockTokens == 0 || !is_lost(false)) return;
  if (const std::optional<BlockRef> copy = cache_->allocate_copy(blocks_[index])) {
    seal(*copy, index);
    cache_->release(*copy);
  }
}

void Sequence::finish() {
  if (position_ % kBlockTokens != 0)
    seal(blocks_[position_ / kBlockTokens], position_ / kBlockTokens);
  if (state_ && position_ > 0) seal(*state_, (position_ - 1) / kBlockTokens);
}

void Sequence::resume_blocks() {
  while (held_ > position_ / kBlockTokens) drop_last();
}

void Sequence::resume() {
  drop_state();
  resumed_ = true;
  resume_blocks();
}

Status Sequence::pin() {
  const Stop last = last_checkpoint(position_);
  // Each session has to keep a state of its own.
  const auto pin_if_room = [&](BlockRef checkpoint, uint32_t spare) {
    const bool fits = checkpoint.in_file() || cache_->is_pinned(checkpoint) ||
                      cache_->pinned_states() + spare < checkpoints_;
    if (fits) cache_->pin(checkpoint);
    return fits;
  };
  if (is_stateful()) {
    if (last.position != position_)
      return damaged("the request's state is no longer cached: evaluate it again");
    if (!pin_if_room(last.checkpoint, 0)) {
      return {THIMBLE_CACHE_FULL, "there are too few checkpoints to pin another",
              checkpoints_ + uint64_t{1}, checkpoints_};
    }
    // A prompt that goes on from the prefix may cut its last words into other tokens.
    if (const Stop earlier = last_checkpoint(position_ - 1); earlier.position > 0)
      pin_if_room(earlier.checkpoint, 1);
  }
  for (const BlockRef block : blocks()) cache_->pin(block);
  return {};
}

void Sequence::wipe() {
  restart();
  std::fill(tokens_.begin(), tokens_.end(), 0);
}

}  // namespace thimble::core
