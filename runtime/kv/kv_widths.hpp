// The widths that a KV setting stands for, and how a budget of bits is spent on them.
#pragma once

#include <span>

#include "runtime/kv/kv_format.hpp"

namespace thimble::core {

// A budget counts the recent window as a share of this many positions, or of the model's trained
// context if that is shorter. It cannot use the pool's context, which must not change any result.
inline constexpr uint32_t kBudgetContext = 2048;
// A budget of this much is more than bands can spend, and is spent a layer at a time.
inline constexpr double kLeastPlainBudget = 6.25;

// Indexed by layer, then by Side.
using Sensitivities = std::array<std::array<float, 2>, kMaxLayers>;
Sensitivities sensitivities_of(const Model& model);

struct KvWidths {
  LayerWidths layers{};
  // A band gets each further bit that removes more harm than its kind of layer's price.
  float full_price = 0;
  float window_price = 0;

  [[nodiscard]] bool has_bands() const { return std::ranges::count(layers, kBandedWidths) > 0; }
  [[nodiscard]] TileFormat tile(const Layer& layer, uint32_t head) const;
  [[nodiscard]] KvFormat format(const Model& model, LayerKind kind, Layout& layout) const;

  // Scales and one recent window are counted too.
  [[nodiscard]] double bits_per_value(const Model& model, uint32_t context) const;
  // The sum of each side's or band's sensitivity times the codec's error at its width.
  [[nodiscard]] float predicted_harm(const Model& model) const;
};

// Gives each side of the layers of one kind a width. It starts from 2 bits, and keeps widening
// whichever side removes the most harm for each bit.
Status allocate_widths(const Shape& shape, LayerKind kind, const Sensitivities& sensitivities,
                       double mean_bits, LayerWidths& widths);

// In bands where the model has their tables. Each kind of layer keeps to the budget on its own, so
// that it holds at any longer context.
Status spend_budget(const Model& model, double mean_bits, KvWidths& widths);

}  // namespace thimble::core
