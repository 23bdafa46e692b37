// What a KV format is expected to do to a model, from the measurements that `pack` stored.
#pragma once

#include <span>

#include "runtime/kv/kv_widths.hpp"

namespace thimble::core {

// Mean KL against an f16 cache. Perplexity rises by about as much: 0.03 is 3%.
inline constexpr float kHarmfulKl = 0.03F;
inline constexpr float kSafeKl = 0.01F;
// The KL on far recall may be this many times those limits.
inline constexpr float kRecallAllowance = 1.5F;

struct KvQuality {
  float kl = -1;  // negative if the model has no measurements
  float recall_kl = -1;
  bool measured = false;

  // What is compared with the limits.
  [[nodiscard]] float worse_kl() const { return std::max(kl, recall_kl / kRecallAllowance); }
};

KvQuality assess(const Model& model, const KvWidths& widths);

// Leaves `text` empty unless the quality is harmful.
void write_warning(const Model& model, KvQuality quality, std::span<char> text);
// The same for the model's weights.
void write_weights_warning(const Model& model, std::span<char> text);

}  // namespace thimble::core
