#include "runtime/kv/kv_quality.hpp"

#include <algorithm>

#include "runtime/kv/kv_setting.hpp"

namespace thimble::core {
namespace {

// The default if it is safe, or else the smallest safe setting, or else the least harmful.
std::string_view safe_setting(const Model& model) {
  Measurement best{"f16", kF16Bits, 0, kHarmfulKl};
  for (uint32_t i = 0; i < model.measurement_count(); ++i) {
    const Measurement next = model.measurement(i);
    if (next.setting == "auto" && next.kl <= kSafeKl) return next.setting;
    if (best.kl <= kSafeKl ? next.kl <= kSafeKl && next.bits < best.bits : next.kl < best.kl) {
      best = next;
    }
  }
  return best.setting;
}

}  // namespace

KvQuality assess(const Model& model, const KvFormat& format) {
  const auto widths = format.widths();
  if (std::all_of(widths.begin(), widths.end(),
                  [](Widths w) { return w == Widths{} || w == kNoWidths; })) {
    return {0, true};
  }
  const float harm = predicted_harm(sensitivities_of(model), widths);
  Measurement below;
  Measurement above;
  for (uint32_t i = 0; i < model.measurement_count(); ++i) {
    const Measurement next = model.measurement(i);
    // If the widths are those that were measured, the predicted harm is exactly the same number.
    if (next.harm == harm) return {next.kl, true};
    if (next.harm < harm && next.harm > below.harm) below = next;
    if (next.harm > harm && (above.harm == 0 || next.harm < above.harm)) above = next;
  }
  if (above.harm > 0) {
    return {below.kl + (above.kl - below.kl) * (harm - below.harm) / (above.harm - below.harm)};
  }
  return {below.harm > 0 ? std::min(below.kl * harm / below.harm, 1e3F) : -1.0F};
}

void write_warning(const Model& model, KvQuality quality, std::span<char> text) {
  MessageWriter out(text);
  if (!(quality.kl > kHarmfulKl)) return;
  out.text("this KV setting harms this model: its ")
      .text(quality.measured ? "measured" : "estimated")
      .text(" KL divergence from an f16 cache is ")
      .thousandths(static_cast<double>(quality.kl))
      .text(". A safe setting is ")
      .text(safe_setting(model));
}

}  // namespace thimble::core
