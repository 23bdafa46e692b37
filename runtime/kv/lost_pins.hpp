// Remembers the pinned blocks and checkpoints that were refused, so that each is pinned again when
// a request has computed it anew.
#pragma once

#include <algorithm>
#include <span>

#include "runtime/base/layout.hpp"
#include "runtime/kv/block.hpp"

namespace thimble::core {

class LostPins {
 public:
  LostPins() = default;
  LostPins(uint32_t capacity, Layout& layout) : room_(layout.take<Pin>(capacity)) {}

  void add(const BlockRecord& lost, bool is_checkpoint) {
    const auto is_same = [&](const Pin& pin) { return pin.checksum == lost.checksum; };
    if (count_ == room_.size() || std::ranges::any_of(pins(), is_same)) return;
    room_[count_++] = {lost.checksum, lost.parent, lost.end(), is_checkpoint};
  }

  // True if there was one with this checksum.
  bool remove(uint64_t checksum) {
    for (Pin& pin : pins()) {
      if (pin.checksum != checksum) continue;
      pin = room_[--count_];
      return true;
    }
    return false;
  }

  void clear() { count_ = 0; }

  // The first position after this one at which a lost pin ends, or kMaxContext.
  [[nodiscard]] uint32_t next_end(uint32_t position) const {
    uint32_t next = kMaxContext;
    for (const Pin& pin : pins()) {
      if (pin.end > position) next = std::min(next, pin.end);
    }
    return next;
  }

  [[nodiscard]] bool has(uint64_t parent, uint32_t end, bool is_checkpoint) const {
    return std::ranges::any_of(pins(), [&](const Pin& pin) {
      return pin.parent == parent && pin.end == end && pin.is_checkpoint == is_checkpoint;
    });
  }

 private:
  struct Pin {
    uint64_t checksum;
    uint64_t parent;
    uint32_t end;
    bool is_checkpoint;
  };
  static_assert(sizeof(Pin) == 24, "a plan is the same on every target");

  [[nodiscard]] std::span<Pin> pins() const { return room_.first(count_); }

  std::span<Pin> room_;
  size_t count_ = 0;
};

}  // namespace thimble::core
