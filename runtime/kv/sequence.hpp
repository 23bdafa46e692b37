// A session's tokens and the chain of blocks that holds their keys and values, and the state of
// its window and recurrent layers if the model has any.
#pragma once

#include <span>

#include "runtime/kv/block_cache.hpp"

namespace thimble::core {

class Sequence {
 public:
  Sequence() = default;
  Sequence(BlockCache& cache, uint32_t context, uint32_t checkpoints, Layout& layout)
      : cache_(&cache),
        checkpoints_(checkpoints),
        // One more, for the token that is drawn from the last position.
        tokens_(layout.take<Token>(context + uint64_t{1})),
        blocks_(layout.take<BlockRef>(ceil_div(context, kBlockTokens))) {}

  [[nodiscard]] uint32_t context() const { return static_cast<uint32_t>(tokens_.size() - 1); }
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_.first(length_); }
  // How many tokens have their keys and values in the blocks.
  [[nodiscard]] uint32_t position() const { return position_; }
  [[nodiscard]] std::span<const BlockRef> blocks() const { return blocks_.first(held_); }
  [[nodiscard]] const BlockCache& cache() const { return *cache_; }

  [[nodiscard]] bool is_stateful() const { return cache_->identity().state_bytes > 0; }
  // Writable once positions are reserved.
  [[nodiscard]] std::span<std::byte> state() const {
    return state_ ? cache_->open_state(*state_) : std::span<std::byte>();
  }
  // How far cached blocks went at the last reuse. With a state, reuse ends at the checkpoint before
  // that.
  [[nodiscard]] uint32_t matched() const { return matched_; }

  // Drops the blocks and the tokens, and returns the room for a new prompt.
  std::span<Token> restart();
  void set_length(uint32_t length) { length_ = length; }
  // The request's `cache_owner`.
  void set_owner(uint64_t owner) { owner_ = owner; }
  void push(Token token) { tokens_[length_++] = token; }

  // True if a block that it holds was refused, or lay in a file that is no longer attached.
  [[nodiscard]] bool is_stale() const;
  // Gives back every block, and keeps the tokens.
  void rewind();

  enum class Reuse : uint8_t { kMore, kRefused, kDone };
  // Tries to take the next block from the cache. It takes no position from `limit` on.
  Reuse reuse_block(uint32_t limit);

  // Makes the next `count` positions writable. It may be tried again after THIMBLE_CACHE_FULL.
  Status reserve(uint32_t count);
  // They are written: seals the blocks that they filled.
  void advance(uint32_t count);
  // Caches a copy of the state, if there is room.
  void checkpoint();
  // The first position after this one at which a pinned block or checkpoint was lost.
  [[nodiscard]] uint32_t next_lost_pin() const;
  // Seals a copy of whatever was lost at this position, which the cache then pins again.
  void restore_lost_pins();
  // Seals a partly filled last block and the state, so that others can find them.
  void finish();
  // Gives back those two, so that `reuse_block` validates them and opens them again.
  void resume();

  // Calls visit(checkpoint) for the latest of those along its tokens: as many as one session could
  // keep.
  template <typename Visit>
  void for_each_checkpoint(Visit visit) const {
    uint32_t limit = position_;
    for (uint32_t count = 0; count <= checkpoints_; ++count) {
      const Stop stop = last_checkpoint(limit);
      if (stop.position == 0) return;
      visit(stop.checkpoint);
      limit = stop.position - 1;
    }
  }
  // Pins its blocks, its last checkpoint and, if there is room, one more.
  Status pin();

  void wipe();

 private:
  struct Stop {
    BlockRef checkpoint;
    uint32_t position = 0;  // 0 if there is none
    uint32_t matched = 0;
  };

  // The furthest, up to `limit`, that has all the blocks before it. Nothing is validated.
  [[nodiscard]] Stop last_checkpoint(uint32_t limit) const;
  [[nodiscard]] BlockCache::Place place_of(uint32_t index) const;
  Reuse take_block(uint32_t limit);
  Reuse take_state();
  void seal(BlockRef block, uint32_t index);
  void resume_blocks();
  void drop_state();
  void drop_last();

  BlockCache* cache_ = nullptr;
  uint32_t checkpoints_ = 0;
  std::span<Token> tokens_;
  std::span<BlockRef> blocks_;
  std::optional<BlockRef> state_;
  std::optional<uint32_t> target_;  // where the reuse under way will end
  uint32_t ceiling_ = kMaxContext;  // falls each time that a reuse has to start again
  uint32_t matched_ = 0;
  bool resumed_ = false;
  uint32_t length_ = 0;
  uint32_t position_ = 0;
  uint32_t held_ = 0;
  uint64_t owner_ = 0;
  uint64_t epoch_ = 0;  // the cache's, when the chain was begun
  uint64_t file_epoch_ = 0;
};

}  // namespace thimble::core
