// One session's text in the cache: its tokens, the blocks that hold their keys and values, and its
// state, if the model has window or recurrent layers or the KV format has a recent window.
//
//   0                  committed()          position()           tokens().size()
//   | for good, and sealed | can be taken back | not evaluated yet |
//
// A forward pass goes between `reserve` and `advance`. Nothing that it wrote is sealed, and so no
// other session can find it, until `commit`.
#pragma once

#include <optional>
#include <span>

#include "runtime/kv/block_cache.hpp"
#include "runtime/kv/view.hpp"

namespace thimble::core {

class Chain {
 public:
  Chain(BlockCache& cache, uint32_t context, Layout& layout);

  [[nodiscard]] BlockCache& cache() const { return *cache_; }
  [[nodiscard]] uint32_t context() const { return static_cast<uint32_t>(tokens_.size() - 1); }
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_.first(length_); }
  [[nodiscard]] uint32_t length() const { return length_; }
  [[nodiscard]] uint32_t position() const { return position_; }
  [[nodiscard]] uint32_t committed() const { return committed_; }
  [[nodiscard]] std::span<const BlockRef> blocks() const { return blocks_.first(held_); }
  [[nodiscard]] bool is_stateful() const { return cache_->identity().state_bytes > 0; }
  [[nodiscard]] const StateLayout& state_layout() const { return cache_->state_layout(); }
  // There it needs no state. One that it has may be empty, and so is never sealed.
  [[nodiscard]] bool is_at_resume_point() const {
    return position_ == state_layout().resume_point(position_);
  }
  // Where the block with this index stands. Those before it must be sealed.
  [[nodiscard]] Place place_of(uint32_t index) const;

  // ---- Tokens ----

  // Drops the blocks and the tokens, and returns the room for a new prompt.
  std::span<Token> restart();
  void set_length(uint32_t length) { length_ = length; }
  void push(Token token) { tokens_[length_++] = token; }
  // The tokens, and room for `count` more: a draft's, which may be evaluated before they are
  // pushed.
  [[nodiscard]] std::span<Token> with_room(uint32_t count) const {
    return tokens_.first(length_ + count);
  }
  // What the context has room for after so many tokens.
  [[nodiscard]] std::span<Token> room_from(size_t count) const {
    return tokens_.first(context()).subspan(count);
  }
  // The request's `cache_owner`.
  void set_owner(uint64_t owner) { owner_ = owner; }
  // Restarts, and zeroes the tokens.
  void wipe();

  // ---- Evaluating ----

  // Makes the next `count` positions writable. It may be tried again after THIMBLE_CACHE_FULL.
  Status reserve(uint32_t count);
  // Borrows room for one copy of the state, which the forward pass has to fill with the state at
  // the position up to which the chain will next be committed. Empty if there is no room or no
  // need.
  std::span<std::byte> reserve_backup();
  [[nodiscard]] KvView view(uint32_t drafted = 0) const;
  // Notes that a forward pass has written the next `count` positions.
  void advance(uint32_t count) { position_ += count; }

  // Keeps all before `end` for good, and seals the blocks that are full by then.
  void commit(uint32_t end);
  // Keeps all before `end`, which is not below committed(), and undoes the rest. If the state
  // cannot be cut short there, the chain goes back further: to committed() if it has a backup, and
  // else to 0. The tokens from there to `end` then have to be evaluated again.
  void take_back(uint32_t end);

  // ---- Sharing with the cache. These need all that was evaluated to be committed ----

  // Adds a validated block, of which the first `rows` rows are wanted. False if that takes a copy
  // and there is no room.
  bool adopt_block(BlockRef block, uint32_t rows);
  // Goes on from a validated checkpoint, which stays cached if `keep` is set and there is room.
  // False if it takes a copy and there is no room.
  bool adopt_state(BlockRef checkpoint, bool keep);
  // Caches a copy of the state, if there is room.
  void checkpoint();
  // Seals a copy of any pinned block or checkpoint that was lost at this position.
  void restore_lost_pins();
  // Seals a partly filled last block and the state, so that others can find them.
  void seal_end();

  // ---- Giving blocks back. The tokens stay ----

  // Gives back the state, and every block but the full ones before `end`.
  void release_from(uint32_t end);
  void rewind();
  // True if a block that it holds was refused, or lay in a file that has changed or been detached.
  [[nodiscard]] bool is_stale() const;

 private:
  [[nodiscard]] std::span<std::byte> bytes_of(std::optional<BlockRef> state) const;
  [[nodiscard]] bool is_only_ours(BlockRef held) const;
  std::optional<BlockRef> allocate_block(std::optional<BlockRef> near) const;
  std::optional<BlockRef> copy_block(BlockRef source) const;
  std::optional<BlockRef> allocate_own_state() const;
  std::optional<BlockRef> copy_state(std::span<const std::byte> source,
                                     std::optional<BlockRef> room) const;
  void clear_rows_of(BlockRef block, Range rows) const;
  void seal(BlockRef block, uint32_t index) const;
  void seal_and_release(std::optional<BlockRef> copy) const;
  void release_blocks(uint32_t kept);
  void release_backup();

  BlockCache* cache_;
  std::span<Token> tokens_;
  std::span<BlockRef> blocks_;
  std::optional<BlockRef> state_;
  std::optional<BlockRef> backup_;
  uint32_t length_ = 0;
  uint32_t position_ = 0;
  uint32_t committed_ = 0;
  uint32_t held_ = 0;  // blocks
  uint64_t owner_ = 0;
  uint64_t epoch_ = 0;       // the cache's, when the chain was last empty
  uint64_t file_epoch_ = 0;  // of the file that its blocks came from
};

}  // namespace thimble::core
