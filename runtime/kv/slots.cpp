#include "runtime/kv/slots.hpp"

#include <algorithm>
#include <cstring>

#include "codecs/assert.hpp"

namespace thimble::core {

Slots::Slots(const CacheIdentity& identity, TileRegion<std::byte> memory, uint32_t states,
             Layout& layout)
    : identity_(&identity), memory_(memory), slots_(layout.take<Slot>(memory.capacity + states)) {
  static_assert(sizeof(Slot) == 176, "a plan is the same on every target");
}

void Slots::reset() { std::fill(slots_.begin(), slots_.end(), Slot{}); }

uint32_t Slots::pinned_states() const {
  const auto states = slots_.subspan(memory_.capacity);
  return static_cast<uint32_t>(
      std::count_if(states.begin(), states.end(), [](const Slot& slot) { return slot.pinned; }));
}

std::optional<uint32_t> Slots::allocate(Range numbers, uint32_t start) {
  std::optional<uint32_t> chosen;
  for (uint32_t i = 0; i < numbers.size(); ++i) {
    const uint32_t number = numbers.begin + (start + i) % numbers.size();
    const Slot& slot = slots_[number];
    if (slot.holders > 0 || slot.pinned) continue;
    if (slot.use == Use::kFree) {
      chosen = number;
      break;
    }
    if (!chosen || slot.last_used < slots_[*chosen].last_used) chosen = number;
  }
  if (!chosen) return std::nullopt;
  if (is_sealed(*chosen) && *chosen < memory_.capacity) ++evicted_blocks_;
  slots_[*chosen] = {.holders = 1, .use = Use::kOpen, .written = true};
  return chosen;
}

std::optional<uint32_t> Slots::allocate_block(uint32_t near) {
  const std::optional<uint32_t> number = allocate(of_blocks(), near);
  if (number) zero(*number);
  return number;
}

std::optional<uint32_t> Slots::allocate_state() { return allocate(of_states(), 0); }

void Slots::unpin_oldest_state() {
  Slot* oldest = nullptr;
  for (Slot& slot : slots_.subspan(memory_.capacity)) {
    if (!slot.pinned || slot.holders > 0) continue;
    if (oldest == nullptr || slot.last_used < oldest->last_used) oldest = &slot;
  }
  if (oldest != nullptr) oldest->pinned = false;
}

void Slots::release(uint32_t number) {
  Slot& slot = slots_[number];
  THIMBLE_ASSERT(slot.holders > 0);
  slot.last_used = ++clock_;
  if (--slot.holders == 0 && slot.use != Use::kSealed) slot.use = Use::kFree;
}

void Slots::seal(uint32_t number, const BlockRecord& record, uint64_t owner) {
  THIMBLE_ASSERT(holders(number) > 0);
  Slot& slot = slots_[number];
  for (Slot& twin : slots_) {
    if (twin.use != Use::kSealed || twin.holders > 0 || twin.record != record) continue;
    if (!twin.pinned && twin.owner != owner) continue;
    slot.pinned |= twin.pinned;
    twin.pinned = false;
    twin.use = Use::kFree;
  }
  slot.record = record;
  slot.owner = owner;
  slot.use = Use::kSealed;
}

void Slots::reopen(uint32_t number) {
  THIMBLE_ASSERT(holders(number) == 1 && !is_pinned(number));
  slots_[number].record = {};
  slots_[number].use = Use::kOpen;
}

void Slots::refuse(uint32_t number) {
  Slot& slot = slots_[number];
  slot.pinned = false;
  slot.use = slot.holders > 0 ? Use::kRefused : Use::kFree;
}

void Slots::mark_descendants(const BlockRecord& ancestor) {
  const auto is_marked = [&](uint64_t checksum) {
    return std::any_of(slots_.begin(), slots_.end(), [&](const Slot& slot) {
      return slot.descends && slot.record.checksum == checksum;
    });
  };
  // Each round marks the next generation.
  bool found = true;
  for (uint32_t index = ancestor.index + 1; found; ++index) {
    found = false;
    for (Slot& slot : slots_) {
      if (slot.use != Use::kSealed || slot.record.index != index) continue;
      slot.descends = slot.record.parent == ancestor.checksum || is_marked(slot.record.parent);
      found |= slot.descends;
    }
  }
}

void Slots::unpin_all() {
  for (Slot& slot : slots_) slot.pinned = false;
}

void Slots::zero(uint32_t number) const {
  if (number >= memory_.capacity) {
    std::memset(state(number).data(), 0, state(number).size());
    return;
  }
  identity_->format.for_each_tile([&](const TileFormat&, TileSlot slot) {
    std::memset(memory_.tile(slot, number), 0, slot.bytes);
  });
}

void Slots::wipe() {
  for (uint32_t number = 0; number < size(); ++number) {
    Slot& slot = slots_[number];
    if (!slot.written || slot.holders > 0 || slot.pinned) continue;
    zero(number);
    slot = {};
  }
}

void Slots::describe(thimble_pool_stats& stats) const {
  stats.blocks = memory_.capacity;
  for (const Slot& slot : slots_.first(memory_.capacity)) {
    if (slot.holders > 0) ++stats.blocks_in_use;
    if (slot.use == Use::kSealed) ++stats.blocks_cached;
    if (slot.pinned) ++stats.blocks_pinned;
  }
  stats.evicted_blocks = evicted_blocks_;
}

}  // namespace thimble::core
