#include "tools/pack/kv_settings.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/kv/kv_setting.hpp"
#include "tools/calibrate/gains.hpp"

namespace thimble::tools {
namespace {

// With fewer positions than this, the recent window would cost over 0.75 bits a value.
constexpr uint32_t kLeastBandedPositions = 512;

// Named widths have no recent window to hide behind, so a short text shows their harm.
size_t named_width_tokens(KvSearch search) { return search == KvSearch::kQuick ? 384 : 768; }

// For a model with no tokenizer, whose figures are of random tokens and so say little.
constexpr int kUnmeasuredTenths = 53;
// Where a quick search starts.
constexpr int kQuickTenths = 34;
// It scores the other half of the text only if the first is within this share of the limit.
constexpr float kHalfTextDoubt = 0.15F;

// What a named width spends on scales, in the model's narrowest tile or in one of 64 channels.
double plain_scale_bits(const core::Shape& shape) {
  uint32_t narrowest = 64;
  for (uint32_t i = 0; i < shape.layers; ++i)
    narrowest = std::min(narrowest, shape.layer(i).head_size);
  return 16.0 / narrowest;
}

// The scales of narrow tiles leave no room for the lowest budgets.
bool can_have(const core::Model& model, const std::string& setting) {
  core::KvWidths widths;
  return core::parse_kv_setting(model, setting, "", widths).ok();
}

std::string width_name(int bits) { return join("tq", bits); }

// So that the last bit of a libm's logarithm cannot change the file.
float rounded(double kl) {
  return static_cast<float>(std::round(std::clamp(kl, 0.0, 1e3) * 1e6) / 1e6);
}

// Only a chunk's second half is scored, so the halves change places. A BOS stays first.
std::vector<Token> with_halves_swapped(const core::Model& model, std::span<const Token> text) {
  std::vector<Token> swapped(text.begin(), text.end());
  const size_t kept = text[0] == model.vocabulary.bos ? 1 : 0;
  const auto moved = text.subspan(kept);
  std::ranges::rotate_copy(moved, moved.last(text.size() / 2).begin(), &swapped[kept]);
  return swapped;
}

bool is_safe(const core::KvQuality& quality) {
  return quality.kl >= 0 && quality.worse_kl() <= core::kSafeKl;
}

// Of many budgets a tenth of a bit apart, the lowest that passes has often been lucky with the
// text. So it has to pass with room to spare, which is about the noise of a measurement.
constexpr float kBudgetLimit = 0.9F * core::kSafeKl;

bool is_safe_budget(const core::KvQuality& quality) {
  return is_safe(quality) && quality.worse_kl() <= kBudgetLimit;
}

core::KvWidths widths_of(const core::Model& model, const std::string& setting) {
  core::KvWidths widths;
  check(core::parse_kv_setting(model, setting, "", widths));
  return widths;
}

// Version 0.1.0 reads only `auto_bits`. Without bands it takes two bits more to be as safe.
core::LayerWidths plain_widths_for(const core::Model& model, double budget) {
  core::LayerWidths widths{};
  for (const core::LayerKind kind : core::kAttendingKinds) {
    const double bits = budget + (model.has_bands(kind) ? 2 : 0);
    check(core::allocate_widths(model.shape, kind, core::sensitivities_of(model), bits, widths));
  }
  return widths;
}

}  // namespace

std::string budget_name(int tenths) { return join(tenths / 10, '.', tenths % 10); }

void make_room_for_bands(Draft& draft) {
  const core::Shape& shape = draft.shape;
  for (uint32_t i = 0; i < shape.layers; ++i) {
    const bool has_window = shape.kinds[i] == core::LayerKind::kWindow;
    const uint32_t positions =
        std::min(shape.trained_context, has_window ? shape.window : core::kMaxContext);
    if (!shape.has_tiles(i) || positions < kLeastBandedPositions) continue;
    if (shape.sizes[i].head_size > core::kMaxBandedSize) continue;
    add_plain_bands(shape.sizes[i].head_size, *draft.model.layers[i]->keys);
    add_plain_bands(shape.sizes[i].head_size, *draft.model.layers[i]->values);
  }
}

KvChooser::KvChooser(ModelWriter& writer, Draft& draft, const Options& options,
                     std::span<const std::vector<Token>> held_out, KvSearch search)
    : writer_(writer), draft_(draft), options_(options), held_out_(held_out), search_(search) {}

double KvChooser::cost(size_t held_out_tokens, KvSearch search) {
  const size_t short_text = std::min(held_out_tokens, named_width_tokens(search));
  const double step = cost_of_kl(2 * held_out_tokens, 1);
  if (search == KvSearch::kQuick) return cost_of_kl(short_text, 3) + step / 2;
  return cost_of_kl(short_text, 6) + cost_of_kl(held_out_tokens, 3) + 2 * step;
}

void KvChooser::measure_usual_settings() {
  if (search_ == KvSearch::kQuick) return measure({"tq5", "tq4", "tq2"}, Effort::kShortText);
  measure({"tq8", "tq6", "tq5", "tq4", "tq3", "tq2"}, Effort::kShortText);
  measure({"4.5", "3.25", "2.75"}, Effort::kSecondHalf);
}

std::string KvChooser::smallest_safe() {
  if (!draft_.model.tokenizer) return budget_name(kUnmeasuredTenths);
  const int tenths = least_safe_tenths();
  // In some models, such as Gemma 3, the KL of bands stops falling while that of plain tiles goes
  // on.
  for (const int width : {4, 5, 6}) {
    std::string name = width_name(width);
    const bool is_smaller = width + plain_scale_bits(draft_.shape) < tenths / 10.0;
    if (is_smaller && is_safe(quality_of(name)) && is_safe(settled_quality_of(name))) return name;
  }
  return budget_name(tenths);
}

// Narrows in on a budget that measures safe, while the one below it does not.
int KvChooser::least_safe_tenths() {
  int unsafe = kLeastAutoTenths - 1;
  int safe = kMostAutoTenths;
  for (const auto model = writer_.open(Verify::kMetadata); unsafe + 1 < safe; ++unsafe) {
    if (can_have(model->inside(), budget_name(unsafe + 1))) break;
  }
  if (search_ == KvSearch::kQuick) {
    if (is_safe_budget(settled_quality_of(budget_name(kQuickTenths)))) return kQuickTenths;
    unsafe = kQuickTenths;
  }
  for (int tries = 0; unsafe + 1 < safe; ++tries) {
    // The measurements so far usually tell where to look. If they keep missing, it bisects.
    int next = unsafe + 1;
    while (next + 1 < safe && !is_safe_budget(quality_of(budget_name(next)))) ++next;
    if (tries >= 3) next = (unsafe + safe) / 2;
    (is_safe_budget(settled_quality_of(budget_name(next))) ? safe : unsafe) = next;
    if (search_ == KvSearch::kQuick && safe == next) break;
  }
  return safe;
}

void KvChooser::set_auto(const std::string& setting) {
  const core::KvQuality quality = settled_quality_of(setting);
  const double budget = setting.starts_with("tq") ? 0 : std::stod(setting);
  draft_.model.auto_budget = static_cast<float>(budget);
  const core::LayerWidths widths = [&] {
    const auto model = writer_.open(Verify::kMetadata);
    return budget > 0 ? plain_widths_for(model->inside(), budget)
                      : widths_of(model->inside(), setting).layers;
  }();
  for (uint32_t i = 0; i < draft_.shape.layers; ++i) {
    if (!draft_.shape.has_tiles(i)) continue;
    draft_.model.layers[i]->keys->auto_bits = widths[i].key;
    draft_.model.layers[i]->values->auto_bits = widths[i].value;
  }
  for (auto* list : {&draft_.model.measurements, &draft_.model.band_measurements}) {
    std::erase_if(*list, [&](const auto& measured) { return tried_.contains(measured->setting); });
  }
  store(writer_.open(Verify::kMetadata)->inside(), "auto",
        {.kl_mean = static_cast<double>(quality.kl),
         .recall_kl = static_cast<double>(quality.recall_kl)});
}

// All of these have a KV cache at once.
void KvChooser::measure(std::initializer_list<const char*> names, Effort effort) {
  const auto model = writer_.open();
  std::vector<KvSetting> settings;
  for (const char* name : names) {
    if (can_have(model->inside(), name)) settings.push_back({name, ""});
  }
  std::vector<KlResult> worst(settings.size());
  for (const std::vector<Token>& text : held_out_) {
    std::vector<std::vector<Token>> chunks = {text};
    if (effort == Effort::kShortText)
      chunks[0].resize(std::min(text.size(), named_width_tokens(search_)));
    if (effort == Effort::kBothHalves) chunks.push_back(with_halves_swapped(model->inside(), text));
    const std::vector<KlResult> results = measure_kl(*model, options_, settings, chunks);
    for (size_t i = 0; i < worst.size(); ++i) {
      worst[i].kl_mean = std::max(worst[i].kl_mean, results[i].kl_mean);
      worst[i].recall_kl = std::max(worst[i].recall_kl, results[i].recall_kl);
    }
  }
  for (size_t i = 0; i < worst.size(); ++i) store(model->inside(), settings[i].kv, worst[i]);
}

// It takes the place of any figures for the same widths, which may have had less effort.
void KvChooser::store(const core::Model& model, const std::string& setting,
                      const KlResult& result) {
  const core::KvWidths widths = widths_of(model, setting);
  auto& list = widths.has_bands() ? draft_.model.band_measurements : draft_.model.measurements;
  auto stored = std::make_unique<schema::MeasurementT>();
  const uint32_t context = std::min(core::kBudgetContext, model.shape.trained_context);
  stored->setting = setting;
  stored->bits = static_cast<float>(widths.bits_per_value(model, context));
  stored->harm = widths.predicted_harm(model);
  stored->kl = rounded(result.kl_mean);
  stored->recall_kl = rounded(result.recall_kl);
  for (const auto& earlier : list) {
    if (earlier->harm != stored->harm) continue;
    earlier->kl = stored->kl;
    earlier->recall_kl = stored->recall_kl;
  }
  const auto has_name = [&](const auto& earlier) { return earlier->setting == setting; };
  if (std::ranges::any_of(list, has_name)) return;
  if (settled_.contains(setting) && !setting.starts_with("tq")) tried_.insert(setting);
  list.push_back(std::move(stored));
}

core::KvQuality KvChooser::quality_of(const std::string& setting) const {
  const auto model = writer_.open(Verify::kMetadata);
  return core::assess(model->inside(), widths_of(model->inside(), setting));
}

// This decides the default. The KL of one half can be off by as much as a tenth of a bit buys.
core::KvQuality KvChooser::settled_quality_of(const std::string& setting) {
  if (!settled_.insert(setting).second) return quality_of(setting);
  if (search_ == KvSearch::kQuick) {
    measure({setting.c_str()}, Effort::kSecondHalf);
    const float kl = quality_of(setting).worse_kl();
    if (std::fabs(kl - kBudgetLimit) > kHalfTextDoubt * kBudgetLimit) return quality_of(setting);
  }
  measure({setting.c_str()}, Effort::kBothHalves);
  return quality_of(setting);
}

}  // namespace thimble::tools
