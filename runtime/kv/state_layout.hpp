// Where everything lies in a session's state:
//
//   | ring of the window layers | each recurrent layer's floats | recent windows |
//
// The recent windows of the banded layers with full attention come before those of window layers.
#pragma once

#include <span>

#include "runtime/kv/kv_format.hpp"

namespace thimble::core {

// A recent window cannot be rebuilt from the blocks. So where nothing else is in the state, the
// window starts afresh at every multiple of this, and a session can resume there from blocks alone.
inline constexpr uint32_t kResumeTokens = 512;

struct StatePart {
  size_t offset = 0;
  size_t bytes = 0;
};

// A layer's part of the ring, or its floats. That of a layer with full attention is empty.
StatePart state_part(const Shape& shape, const KvFormat& window_format, uint32_t layer);

class StateLayout {
 public:
  StateLayout() = default;
  StateLayout(const Shape& shape, const KvFormat& block_format, const KvFormat& window_format);

  [[nodiscard]] uint64_t bytes() const { return window_.end(); }

  [[nodiscard]] bool has_recent() const { return full_.heads + window_.heads > 0; }
  // Whether there is a state, and it is nothing but recent windows. Such a state can be cut short
  // within its newest block, and is not needed at a resume point.
  [[nodiscard]] bool is_only_recent() const { return full_.offset == 0 && full_.heads > 0; }
  // The last resume point up to this position. Any other state has only 0.
  [[nodiscard]] uint32_t resume_point(uint32_t position) const {
    return is_only_recent() ? position / kResumeTokens * kResumeTokens : 0;
  }
  // The first position that a query at this one reads from the recent window.
  [[nodiscard]] uint32_t recent_start(uint32_t position) const {
    const uint32_t block_start = position / kTileTokens * kTileTokens;
    return block_start == resume_point(position) ? block_start : block_start - kTileTokens;
  }

  // Empty unless the layer is banded. `format` is that of its kind.
  [[nodiscard]] StatePart recent_part(LayerKind kind, const KvFormat& format, uint32_t layer) const;

  // Zeroes the rows of the recent windows that the query at `position` does not read. They may hold
  // older or later tokens, so only then is a state the same however it was reached.
  void clear_unseen(std::span<std::byte> state, uint32_t position) const;

 private:
  // The recent windows of one kind of layer.
  struct Region {
    uint64_t offset = 0;
    uint32_t heads = 0;
    uint32_t head_size = 0;

    [[nodiscard]] size_t head_bytes() const {
      return heads == 0 ? 0 : RecentWindow::kBlocks * TileFormat::widest_bands(head_size).bytes();
    }
    [[nodiscard]] uint64_t end() const { return offset + uint64_t{heads} * head_bytes(); }
  };

  Region full_, window_;
};

}  // namespace thimble::core
