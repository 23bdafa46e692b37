// Where in a prompt to cache the state of a model's window and recurrent layers. Reuse can end only
// at a checkpoint, so they go where a later prompt is likely to part from this one.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "runtime/model/shape.hpp"

namespace thimble::core {

class CheckpointPlan {
 public:
  // It plans none.
  CheckpointPlan() = default;

  // `system_end` is where a chat's system prompt ends, and `messages_end` where its last message
  // does. A prompt that gets no reply is there to be continued by others.
  CheckpointPlan(uint32_t length, uint32_t system_end, uint32_t messages_end, bool gets_reply) {
    const auto before_last = [&](uint32_t tokens) { return length - std::min(length, tokens); };
    const bool is_mostly_system = system_end >= length / 2;
    positions_[kShared] = is_mostly_system ? system_end : before_last(kQuestionTokens);
    positions_[kNextTurn] = gets_reply ? messages_end : before_last(kLooseTokens);
  }

  // The cached blocks matched this prompt up to `matched`, but the checkpoints only up to `reused`.
  void note_miss(uint32_t reused, uint32_t matched) {
    if (matched - reused > kLooseTokens) positions_[kParting] = matched;
  }

  [[nodiscard]] bool has(uint32_t position) const {
    return std::ranges::count(positions_, position) > 0;
  }

  // The first one after this position, or kMaxContext.
  [[nodiscard]] uint32_t next_after(uint32_t position) const {
    uint32_t next = kMaxContext;
    for (const uint32_t planned : positions_) {
      if (planned > position) next = std::min(next, planned);
    }
    return next;
  }

 private:
  // Any other prompt is taken for a document and then a question of this length.
  static constexpr uint32_t kQuestionTokens = 64;
  // The end of a prompt that a longer one may not share: closing markers, and a last word.
  static constexpr uint32_t kLooseTokens = 8;

  // What other prompts may share, what this chat's next turn will, and where this prompt parted
  // from the cached ones.
  enum Purpose : uint8_t { kShared, kNextTurn, kParting };
  std::array<uint32_t, 3> positions_{};
};

}  // namespace thimble::core
