#include "runtime/kv/kv_quality.hpp"

#include <algorithm>

namespace thimble::core {
namespace {

// The default if it is safe, or else the smallest safe setting, or else the least harmful.
std::string_view safe_setting(const Model& model) {
  Measurement best{"f16", kF16Bits};
  float best_kl = kHarmfulKl;
  for (uint32_t i = 0; i < model.measurement_count(); ++i) {
    const Measurement next = model.measurement(i);
    const float kl = KvQuality{next.kl, next.recall_kl}.worse_kl();
    if (next.setting == "auto" && kl <= kSafeKl) return next.setting;
    const bool is_better =
        best_kl <= kSafeKl ? kl <= kSafeKl && next.bits < best.bits : kl < best_kl;
    if (!is_better) continue;
    best = next;
    best_kl = kl;
  }
  return best.setting;
}

// The measurements on either side of a predicted harm. One that is not there has no harm.
struct Neighbours {
  Measurement below, above;

  [[nodiscard]] float estimate(float harm, float Measurement::*figure) const {
    const float low = below.*figure;
    const float high = above.*figure;
    if (low < 0 || high < 0) return -1;
    if (above.harm > 0) return low + (high - low) * (harm - below.harm) / (above.harm - below.harm);
    return below.harm > 0 ? std::min(low * harm / below.harm, 1e3F) : -1.0F;
  }
};

}  // namespace

KvQuality assess(const Model& model, const KvWidths& widths) {
  if (std::ranges::all_of(widths.layers,
                          [](Widths w) { return w == Widths{} || w == kNoWidths; })) {
    return {0, 0, true};
  }
  const float harm = widths.predicted_harm(model);
  Neighbours nearest;
  for (uint32_t i = 0; i < model.measurement_count(); ++i) {
    const Measurement next = model.measurement(i);
    // The harm of bands counts only far reads, so it is on another scale.
    if (next.is_banded != widths.has_bands()) continue;
    // If the widths are those that were measured, the predicted harm is exactly the same number.
    if (next.harm == harm) return {next.kl, next.recall_kl, true};
    auto& [below, above] = nearest;
    if (next.harm < harm && next.harm > below.harm) below = next;
    if (next.harm > harm && (above.harm == 0 || next.harm < above.harm)) above = next;
  }
  return {nearest.estimate(harm, &Measurement::kl),
          nearest.estimate(harm, &Measurement::recall_kl)};
}

void write_warning(const Model& model, KvQuality quality, std::span<char> text) {
  MessageWriter out(text);
  if (!(quality.worse_kl() > kHarmfulKl)) return;
  const bool only_recall = quality.kl <= kHarmfulKl;
  out.text("this KV setting harms this model: its ")
      .text(quality.measured ? "measured" : "estimated")
      .text(" KL divergence from an f16 cache is ")
      .thousandths(static_cast<double>(only_recall ? quality.recall_kl : quality.kl))
      .text(only_recall ? " on far recall" : "")
      .text(". A safe setting is ")
      .text(safe_setting(model));
}

void write_weights_warning(const Model& model, std::span<char> text) {
  MessageWriter out(text);
  if (model.weights_kl() <= kHarmfulKl) return;
  out.text("these weights harm this model: their measured KL divergence from f16 weights is ")
      .thousandths(static_cast<double>(model.weights_kl()))
      .text(". Pack it with more bits");
}

}  // namespace thimble::core
