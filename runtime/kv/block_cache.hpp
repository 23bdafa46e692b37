// Every block that a pool knows: those in its arena and those in the attached file.
//
// An arena block is free, open (one session is writing it), sealed (it has a checksum, and can be
// found and shared) or refused (it failed, and is freed once nobody holds it). `validate` is the
// only way from finding a block to using it.
#pragma once

#include <optional>
#include <span>

#include "runtime/kv/prefix_file.hpp"
#include "runtime/memory/layout.hpp"

namespace thimble::core {

// About how much one step validates or writes.
inline constexpr size_t kStepBytes = size_t{1} << 20U;

class BlockCache {
 public:
  BlockCache() = default;
  // `identity` outlives the cache. Of the `states`, at most `checkpoints` may be pinned: each
  // session has to keep one of its own. Call `reset` before use.
  BlockCache(const CacheIdentity& identity, TileRegion<std::byte> arena, uint32_t states,
             uint32_t checkpoints, uint32_t file_blocks, Layout& layout);
  void reset();

  [[nodiscard]] const CacheIdentity& identity() const { return *identity_; }
  [[nodiscard]] uint64_t fingerprint() const { return fingerprint_; }
  [[nodiscard]] const BlockRecord& record(BlockRef block) const;
  [[nodiscard]] const std::byte* tile(BlockRef block, TileSlot slot) const {
    return block.in_file() ? file_.tiles.tile(slot, block.number())
                           : arena_.tile(slot, block.number());
  }
  [[nodiscard]] std::byte* open_tile(BlockRef block, TileSlot slot) const {
    return arena_.tile(slot, block.number());
  }

  [[nodiscard]] bool is_checkpoint(BlockRef block) const {
    return block.number() >= (block.in_file() ? file_.tiles.capacity : arena_.capacity);
  }
  [[nodiscard]] std::span<const std::byte> state(BlockRef checkpoint) const;
  [[nodiscard]] std::span<std::byte> open_state(BlockRef checkpoint) const;

  // ---- Reuse ----

  // Where a block stands, and whose request looks for it or wrote it. An arena block that is not
  // pinned is found only by its owner.
  struct Place {
    uint64_t parent;
    uint32_t index;
    uint64_t owner;
  };

  struct Match {
    BlockRef block;
    uint32_t tokens = 0;  // 0 if there is none
  };
  // The block at that place that starts with the most of `tokens`.
  [[nodiscard]] Match find(const Place& place, std::span<const Token> tokens) const;

  // The checkpoint there that stands after the most of `tokens`.
  [[nodiscard]] Match find_checkpoint(const Place& place, std::span<const Token> tokens) const;

  // On failure the block is refused, and so is every arena block that was computed from it.
  [[nodiscard]] bool validate(BlockRef block);

  // For when they may all have been computed from damaged weights.
  void refuse_arena();

  // Damage to a file seldom stops at one block. So once one is refused, all of the file's pinned
  // blocks are validated, about a MiB a step, and one request then computes all that were lost.
  [[nodiscard]] bool is_auditing() const { return audited_ < file_.records.size(); }
  // Returns how many it refused.
  uint32_t audit_step();

  // True if the attached file has changed since this was last asked. Whoever holds one of its
  // blocks then has to validate it again.
  bool notice_change();

  // Changes whenever a block that someone holds may have become unusable.
  [[nodiscard]] uint64_t epoch() const { return epoch_; }
  [[nodiscard]] uint64_t file_epoch() const { return file_epoch_; }
  [[nodiscard]] bool is_refused(BlockRef block) const;
  [[nodiscard]] bool is_sealed(BlockRef block) const;

  void hold(BlockRef block);
  // Release a chain from its last block to its first, so that a child is evicted before its parent.
  void release(BlockRef block);

  // ---- Writing ----

  // A zeroed, open and held block: a free one, after `near` if possible, or the least recently
  // used.
  std::optional<BlockRef> allocate(std::optional<BlockRef> near);

  // An open and held copy of a block's tiles.
  std::optional<BlockRef> allocate_copy(BlockRef source);

  // Exchanges a held, sealed block for an open one with its first `rows` rows.
  std::optional<BlockRef> reopen(BlockRef source, uint32_t rows);

  // An open and held state: a copy of a whole state, or zeros if `source` is empty.
  std::optional<BlockRef> allocate_state(std::span<const std::byte> source);

  // Exchanges a held, sealed checkpoint for an open state. With `keep`, it stays cached if there is
  // room.
  std::optional<BlockRef> reopen_state(BlockRef source, bool keep);

  void seal(BlockRef block, const Place& place, std::span<const Token> tokens);

  // ---- Keeping and forgetting ----

  void pin(BlockRef block);
  void unpin_all();
  [[nodiscard]] bool is_pinned(BlockRef block) const;

  // A pinned block or checkpoint that was refused. It is pinned again when it is next sealed.
  struct LostPin {
    uint64_t checksum;
    uint64_t parent;
    uint32_t end;  // the position after its last token
    bool is_checkpoint;
  };
  [[nodiscard]] std::span<const LostPin> lost_pins() const {
    return lost_pins_.first(lost_pin_count_);
  }

  // Zeroes every arena block that is neither held nor pinned.
  void wipe();

  Status attach(std::span<const std::byte> file);
  [[nodiscard]] const std::byte* attached() const { return attached_; }
  [[nodiscard]] const PrefixFile& file() const { return file_; }
  // Checkpoints are counted too.
  [[nodiscard]] uint32_t arena_blocks() const { return static_cast<uint32_t>(slots_.size()); }
  [[nodiscard]] uint32_t pinned_states() const;
  [[nodiscard]] size_t bytes_of(BlockRef block) const;

  void describe(thimble_pool_stats& stats) const;

 private:
  enum class State : uint8_t { kFree, kOpen, kSealed, kRefused };

  struct Slot {
    BlockRecord record;
    uint64_t owner;
    uint64_t last_used;
    uint32_t holders;
    State state;
    bool pinned;
    bool written;  // since it was last zeroed by a wipe
    bool doomed;   // only during refuse_descendants
  };

  struct FileMark {
    bool refused : 1;
    bool pinned : 1;
  };

  [[nodiscard]] Match search(bool checkpoints, const Place& place,
                             std::span<const Token> tokens) const;
  [[nodiscard]] TileRegion<const std::byte> region(BlockRef block) const;
  [[nodiscard]] bool is_only_ours(BlockRef held) const;
  std::optional<BlockRef> claim(Range numbers, uint32_t start, bool zeroed);
  void lose_pin(const BlockRecord& lost, bool of_checkpoint);
  void refuse(BlockRef block);
  void refuse_descendants(const BlockRecord& ancestor);
  void zero(uint32_t number);

  const CacheIdentity* identity_ = nullptr;
  uint64_t fingerprint_ = 0;
  TileRegion<std::byte> arena_;
  std::span<Slot> slots_;
  uint32_t checkpoints_ = 0;
  std::span<LostPin> lost_pins_;
  size_t lost_pin_count_ = 0;

  const std::byte* attached_ = nullptr;
  PrefixFile file_;
  std::span<FileMark> marks_;
  uint32_t audited_ = 0;  // records of the file
  uint64_t file_changes_ = 0;

  uint64_t clock_ = 0;
  uint64_t epoch_ = 0;
  uint64_t file_epoch_ = 0;
  uint64_t evicted_ = 0;
  std::array<uint64_t, THIMBLE_REFUSAL_SLOTS> refused_{};
};

}  // namespace thimble::core
