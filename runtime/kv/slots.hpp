// The arena's room for blocks and states: which slots are taken, who holds them, and which one is
// evicted next. Slots for blocks are numbered from 0, and those for states follow them.
//
//   free --allocate--> open --seal--> sealed --evict--> free
//                        ^--reopen-----'  '--refuse--> refused --last release--> free
//
// One chain writes an open slot. A sealed one has a checksum, and can be found and shared.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "runtime/base/layout.hpp"
#include "runtime/kv/block.hpp"

namespace thimble::core {

class Slots {
 public:
  Slots() = default;
  // `identity` outlives this object. Call `reset` before use.
  Slots(const CacheIdentity& identity, TileRegion<std::byte> memory, uint32_t states,
        Layout& layout);
  void reset();

  [[nodiscard]] const TileRegion<std::byte>& memory() const { return memory_; }
  [[nodiscard]] std::span<std::byte> state(uint32_t number) const {
    return memory_.state(number, identity_->state_bytes);
  }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(slots_.size()); }
  [[nodiscard]] Range of_blocks() const { return {0, memory_.capacity}; }
  [[nodiscard]] Range of_states() const { return {memory_.capacity, size()}; }

  [[nodiscard]] const BlockRecord& record(uint32_t number) const { return slots_[number].record; }
  [[nodiscard]] uint64_t owner(uint32_t number) const { return slots_[number].owner; }
  [[nodiscard]] bool is_free(uint32_t number) const { return is(Use::kFree, number); }
  [[nodiscard]] bool is_sealed(uint32_t number) const { return is(Use::kSealed, number); }
  [[nodiscard]] bool is_refused(uint32_t number) const { return is(Use::kRefused, number); }
  [[nodiscard]] bool is_pinned(uint32_t number) const { return slots_[number].pinned; }
  [[nodiscard]] uint32_t holders(uint32_t number) const { return slots_[number].holders; }
  [[nodiscard]] uint32_t pinned_states() const;

  // These two give an open and held slot: a free one, or else the least recently used of those that
  // are neither held nor pinned. A block is zeroed, and comes soon after `near` if it can. A state
  // holds whatever was there.
  std::optional<uint32_t> allocate_block(uint32_t near);
  std::optional<uint32_t> allocate_state();
  // Unpins the least recently used of the pinned states that are not held, if there is one.
  void unpin_oldest_state();

  void hold(uint32_t number) { ++slots_[number].holders; }
  void release(uint32_t number);

  // An idle twin, which has the same record, is freed, and hands its pin on.
  void seal(uint32_t number, const BlockRecord& record, uint64_t owner);
  void reopen(uint32_t number);
  void refuse(uint32_t number);

  // Calls visit(number) for each sealed slot whose chain of parents leads to `ancestor`.
  template <typename Visit>
  void for_each_descendant(const BlockRecord& ancestor, Visit visit) {
    mark_descendants(ancestor);
    for (uint32_t number = 0; number < size(); ++number) {
      if (std::exchange(slots_[number].descends, false)) visit(number);
    }
  }

  void pin(uint32_t number) { slots_[number].pinned = true; }
  void unpin(uint32_t number) { slots_[number].pinned = false; }
  void unpin_all();
  // Zeroes every slot that is neither held nor pinned.
  void wipe();

  void describe(thimble_pool_stats& stats) const;

 private:
  enum class Use : uint8_t { kFree, kOpen, kSealed, kRefused };

  struct Slot {
    BlockRecord record;
    uint64_t owner;
    uint64_t last_used;  // by `clock_`
    uint32_t holders;
    Use use;
    bool pinned;
    bool written;   // since a wipe last zeroed it
    bool descends;  // only during for_each_descendant
  };

  [[nodiscard]] bool is(Use use, uint32_t number) const { return slots_[number].use == use; }
  std::optional<uint32_t> allocate(Range numbers, uint32_t start);
  void mark_descendants(const BlockRecord& ancestor);
  void zero(uint32_t number) const;

  const CacheIdentity* identity_ = nullptr;
  TileRegion<std::byte> memory_;
  std::span<Slot> slots_;
  uint64_t clock_ = 0;
  uint64_t evicted_blocks_ = 0;
};

}  // namespace thimble::core
