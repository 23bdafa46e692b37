// Every block and checkpoint that a pool knows, in its arena or in the attached file, and the rule
// that guards them: `validate` is the only way from finding one to using it.
#pragma once

#include <span>

#include "runtime/kv/file_blocks.hpp"
#include "runtime/kv/lost_pins.hpp"
#include "runtime/kv/slots.hpp"
#include "runtime/kv/state_layout.hpp"

namespace thimble::core {

struct CacheSizes {
  uint32_t blocks = 0;       // in the arena
  uint32_t states = 0;       // in the arena: one for each session, and the checkpoints
  uint32_t checkpoints = 0;  // the states that no session needs for itself
  uint32_t file_records = 0;
};

class BlockCache {
 public:
  BlockCache() = default;
  // The first two outlive the cache. Call `slots().reset()` before use.
  BlockCache(const CacheIdentity& identity, const StateLayout& state_layout,
             const CacheSizes& sizes, std::byte* tiles, std::byte* states, Layout& layout);

  [[nodiscard]] const CacheIdentity& identity() const { return *identity_; }
  [[nodiscard]] const StateLayout& state_layout() const { return *state_layout_; }
  // The parent of every first block.
  [[nodiscard]] uint64_t fingerprint() const { return fingerprint_; }
  [[nodiscard]] Slots& slots() { return slots_; }
  [[nodiscard]] const Slots& slots() const { return slots_; }
  [[nodiscard]] const FileBlocks& file() const { return file_; }
  [[nodiscard]] const LostPins& lost_pins() const { return lost_pins_; }

  // ---- A block or a checkpoint, wherever it lies ----

  [[nodiscard]] const BlockRecord& record(BlockRef block) const;
  [[nodiscard]] const std::byte* tile(BlockRef block, TileSlot slot) const;
  [[nodiscard]] std::span<const std::byte> state(BlockRef checkpoint) const;
  [[nodiscard]] size_t bytes_of(BlockRef block) const;
  [[nodiscard]] bool is_checkpoint(BlockRef block) const;
  [[nodiscard]] bool is_sealed(BlockRef block) const;
  [[nodiscard]] bool is_refused(BlockRef block) const;
  [[nodiscard]] bool is_pinned(BlockRef block) const;

  // A held block is not evicted.
  void hold(BlockRef block);
  // Release a chain from its last block to its first, so that a child is evicted before its parent.
  void release(BlockRef block);
  void pin(BlockRef block);
  void unpin_all();

  // Gives an open block in the arena its record and checksum, so that it can be found.
  void seal(BlockRef block, const Place& place, std::span<const Token> tokens);

  // ---- Finding and validating ----

  struct Match {
    BlockRef block;
    uint32_t tokens = 0;  // 0 if there is none
  };
  // The block at that place that starts with the most of `tokens`.
  [[nodiscard]] Match find(const Place& place, std::span<const Token> tokens) const;
  // The checkpoint at that place that stands after the most of `tokens`. With `may_cut`, one that
  // goes on past them also counts, if it can be cut short.
  [[nodiscard]] Match find_checkpoint(const Place& place, std::span<const Token> tokens,
                                      bool may_cut) const;

  // On failure the block is refused, and so is every arena block that was computed from it.
  [[nodiscard]] bool validate(BlockRef block);
  // Refuses every block in the arena, for when they may have been computed from damaged weights.
  void refuse_arena();
  // Changes whenever a block that someone holds may have become unusable.
  [[nodiscard]] uint64_t epoch() const { return refusal_epoch_ + file_.epoch(); }

  // ---- The attached file ----

  // runtime/prefix/attach.hpp opens a file, and calls these.
  void attach(const std::byte* start, std::span<const StoredRecord> records,
              TileRegion<const std::byte> tiles);
  void detach() { attach(nullptr, {}, {}); }
  void count_refusals(thimble_refusal reason, uint64_t count);

  // True if the file has changed since this was last asked. Whoever holds one of its blocks then
  // has to validate it again.
  bool notice_change() { return file_.notice_change(); }

  // Damage to a file seldom stops at one block. So once one is refused, all of the file's pinned
  // blocks are validated, about a MiB a step, and one request then computes all that were lost.
  [[nodiscard]] bool is_auditing() const { return audited_ < file_.size(); }
  // Returns how many blocks it refused.
  uint32_t audit_step();

  // ---- States that no session needs for itself ----

  [[nodiscard]] uint32_t checkpoints() const { return checkpoints_; }
  // How many more may be pinned or borrowed, and still leave each session a state of its own.
  [[nodiscard]] uint32_t spare_states() const;
  // A recent window is pinned whether or not one is spare, since reuse can do without it. Its pin
  // gives way when a session has no other room for its own state.
  [[nodiscard]] bool can_pin_state() const {
    return spare_states() > 0 || state_layout_->is_only_recent();
  }
  // A chain borrows one for the copy that lets it take tokens back.
  void borrow_state() { ++borrowed_states_; }
  void return_state() { --borrowed_states_; }

  void describe(thimble_pool_stats& stats) const;

 private:
  [[nodiscard]] Match search(bool checkpoints, bool may_cut, const Place& place,
                             std::span<const Token> tokens) const;
  [[nodiscard]] TileRegion<const std::byte> memory_of(BlockRef block) const;
  void refuse(BlockRef block);
  void refuse_descendants(const BlockRecord& ancestor);

  const CacheIdentity* identity_ = nullptr;
  const StateLayout* state_layout_ = nullptr;
  uint64_t fingerprint_ = 0;
  Slots slots_;
  LostPins lost_pins_;
  FileBlocks file_;

  uint32_t checkpoints_ = 0;
  uint32_t borrowed_states_ = 0;
  uint32_t audited_ = 0;  // records of the file
  uint64_t refusal_epoch_ = 0;
  std::array<uint64_t, THIMBLE_REFUSAL_SLOTS> refusals_{};
};

}  // namespace thimble::core
