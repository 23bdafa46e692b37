#include "tools/pack/kv_settings.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <set>

#include "runtime/kv/kv_quality.hpp"
#include "runtime/kv/kv_setting.hpp"
#include "tools/calibrate/gains.hpp"
#include "tools/eval/kl.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

// With fewer positions than this, the recent window would cost over 0.75 bits a value.
constexpr uint32_t kLeastBandedPositions = 512;

// Named widths have no recent window to hide behind, so a short text shows their harm.
constexpr size_t kNamedWidthTokens = 768;

// The budgets that "auto" may stand for, in tenths of a bit: finer steps would be lost in the noise
// of a measurement. The last is 8 bits everywhere.
constexpr int kLeastAutoTenths = 25;
constexpr int kMostAutoTenths = 83;
// For a model with no tokenizer, whose figures are of random tokens and so say little.
constexpr int kUnmeasuredTenths = 53;

std::string budget_name(int tenths) { return join(tenths / 10, '.', tenths % 10); }
std::string width_name(int bits) { return join("tq", bits); }

// So that the last bit of a libm's logarithm cannot change the file.
float rounded(double kl) {
  return static_cast<float>(std::round(std::clamp(kl, 0.0, 1e3) * 1e6) / 1e6);
}

// How much of a held-out text a measurement scores.
enum class Effort : uint8_t { kShortText, kSecondHalf, kBothHalves };

std::vector<std::vector<Token>> chunks_to_score(const core::Model& model, std::vector<Token> text,
                                                Effort effort) {
  if (effort == Effort::kShortText) text.resize(std::min(text.size(), kNamedWidthTokens));
  if (effort != Effort::kBothHalves) return {text};
  // Only a chunk's second half is scored, so the halves change places. A BOS stays first.
  std::vector<Token> swapped = text;
  const size_t kept = text[0] == model.vocabulary.bos ? 1 : 0;
  const auto moved = std::span(text).subspan(kept);
  std::ranges::rotate_copy(moved, moved.last(text.size() / 2).begin(), &swapped[kept]);
  return {text, swapped};
}

class KvChooser {
 public:
  KvChooser(ModelWriter& writer, Draft& draft, const Options& options,
            std::span<const std::vector<Token>> held_out)
      : writer_(writer), draft_(draft), options_(options), held_out_(held_out) {}

  // All of these have a KV cache at once.
  void measure(std::initializer_list<const char*> names, Effort effort) {
    const auto model = writer_.open();
    std::vector<KvSetting> settings;
    for (const char* name : names) settings.push_back({name, ""});
    std::vector<KlResult> worst(settings.size());
    for (const std::vector<Token>& text : held_out_) {
      const std::vector<KlResult> results =
          measure_kl(*model, options_, settings, chunks_to_score(model->inside(), text, effort));
      for (size_t i = 0; i < worst.size(); ++i) {
        worst[i].kl_mean = std::max(worst[i].kl_mean, results[i].kl_mean);
        worst[i].recall_kl = std::max(worst[i].recall_kl, results[i].recall_kl);
      }
    }
    for (size_t i = 0; i < worst.size(); ++i) store(model->inside(), settings[i].kv, worst[i]);
  }

  // Narrows in on a budget that measures safe, while the one below it does not.
  int least_safe_tenths() {
    int unsafe = kLeastAutoTenths - 1;
    int safe = kMostAutoTenths;
    for (int tries = 0; unsafe + 1 < safe; ++tries) {
      // The measurements so far usually tell where to look. If they keep missing, it bisects.
      int next = unsafe + 1;
      while (next + 1 < safe && !is_safe(quality_of(budget_name(next)))) ++next;
      if (tries >= 3) next = (unsafe + safe) / 2;
      (is_safe(measured_quality_of(next)) ? safe : unsafe) = next;
    }
    return safe;
  }

  // A width from 4 bits up that is safe, with fewer bits than the budget. In some models, such as
  // Gemma 3, the KL of bands stops falling while that of plain tiles goes on.
  std::optional<uint8_t> safe_width_below(int tenths) {
    for (const uint8_t width : std::array<uint8_t, 3>{4, 5, 6}) {
      const std::string name = width_name(width);
      auto& list = draft_.model.measurements;
      const auto brief =
          std::ranges::find_if(list, [&](const auto& each) { return each->setting == name; });
      if (static_cast<double>((*brief)->bits) >= tenths / 10.0 || !is_safe(quality_of(name)))
        continue;
      list.erase(brief);
      measure({name.c_str()}, Effort::kBothHalves);
      if (is_safe(quality_of(name))) return width;
    }
    return std::nullopt;
  }

  void set_auto_budget(int tenths) {
    const core::KvQuality quality = measured_quality_of(tenths);
    draft_.model.auto_budget = static_cast<float>(tenths / 10.0);
    store_auto(quality);
    // Version 0.1.0 reads only `auto_bits`. Without bands it takes two bits more to be as safe.
    const auto opened = writer_.open();
    const core::Model& model = opened->inside();
    core::LayerWidths widths{};
    for (const core::LayerKind kind : core::kAttendingKinds) {
      const double bits = tenths / 10.0 + (model.has_bands(kind) ? 2 : 0);
      check(core::allocate_widths(model.shape, kind, core::sensitivities_of(model), bits, widths));
    }
    set_auto_bits(widths);
  }

  void set_auto_width(uint8_t width) {
    core::LayerWidths widths{};
    widths.fill({width, width});
    draft_.model.auto_budget = 0;
    set_auto_bits(widths);
    store_auto(quality_of(width_name(width)));
  }

 private:
  // Of the budgets that were tried for "auto", only its own measurement is kept.
  void store_auto(const core::KvQuality& quality) {
    for (auto* list : {&draft_.model.measurements, &draft_.model.band_measurements}) {
      std::erase_if(*list,
                    [&](const auto& measured) { return tried_.contains(measured->setting); });
    }
    store(writer_.open()->inside(), "auto",
          {.kl_mean = static_cast<double>(quality.kl),
           .recall_kl = static_cast<double>(quality.recall_kl)});
  }

  void set_auto_bits(const core::LayerWidths& widths) {
    for (size_t i = 0; i < draft_.shape.layers; ++i) {
      if (!core::attends(draft_.shape.kinds[i])) continue;
      draft_.model.layers[i]->keys->auto_bits = widths[i].key;
      draft_.model.layers[i]->values->auto_bits = widths[i].value;
    }
  }

  static bool is_safe(const core::KvQuality& quality) {
    return quality.kl >= 0 && quality.worse_kl() <= core::kSafeKl;
  }

  [[nodiscard]] core::KvQuality quality_of(const std::string& setting) const {
    const auto model = writer_.open();
    core::KvWidths widths;
    check(core::parse_kv_setting(model->inside(), setting, "", widths));
    return core::assess(model->inside(), widths);
  }

  // This decides the default. The KL of one half can be off by as much as a tenth of a bit buys.
  core::KvQuality measured_quality_of(int tenths) {
    const std::string name = budget_name(tenths);
    if (!quality_of(name).measured) {
      tried_.insert(name);
      measure({name.c_str()}, Effort::kBothHalves);
    }
    return quality_of(name);
  }

  void store(const core::Model& model, const std::string& setting, const KlResult& result) {
    core::KvWidths widths;
    check(core::parse_kv_setting(model, setting, "", widths));
    auto& list = widths.has_bands() ? draft_.model.band_measurements : draft_.model.measurements;
    schema::MeasurementT& stored = *list.emplace_back(std::make_unique<schema::MeasurementT>());
    const uint32_t context = std::min(core::kBudgetContext, model.shape.trained_context);
    stored.setting = setting;
    stored.bits = static_cast<float>(widths.bits_per_value(model, context));
    stored.harm = widths.predicted_harm(model);
    stored.kl = rounded(result.kl_mean);
    stored.recall_kl = rounded(result.recall_kl);
  }

  ModelWriter& writer_;
  Draft& draft_;
  const Options& options_;
  std::span<const std::vector<Token>> held_out_;
  std::set<std::string> tried_;
};

}  // namespace

void make_room_for_bands(Draft& draft) {
  const core::Shape& shape = draft.shape;
  for (uint32_t i = 0; i < shape.layers; ++i) {
    const bool has_window = shape.kinds[i] == core::LayerKind::kWindow;
    const uint32_t positions =
        std::min(shape.trained_context, has_window ? shape.window : core::kMaxContext);
    if (!core::attends(shape.kinds[i]) || positions < kLeastBandedPositions) continue;
    add_plain_bands(shape.sizes[i].head_size, *draft.model.layers[i]->keys);
    add_plain_bands(shape.sizes[i].head_size, *draft.model.layers[i]->values);
  }
}

void choose_kv_settings(ModelWriter& writer, Draft& draft, const Options& options,
                        std::span<const std::vector<Token>> held_out) {
  KvChooser chooser(writer, draft, options, held_out);
  chooser.measure({"tq8", "tq6", "tq5", "tq4", "tq3", "tq2"}, Effort::kShortText);
  chooser.measure({"4.5", "3.25", "2.75"}, Effort::kSecondHalf);
  if (!draft.model.tokenizer) {
    chooser.set_auto_budget(kUnmeasuredTenths);
    return;
  }
  const int tenths = chooser.least_safe_tenths();
  if (const std::optional<uint8_t> width = chooser.safe_width_below(tenths)) {
    chooser.set_auto_width(*width);
  } else {
    chooser.set_auto_budget(tenths);
  }
}

}  // namespace thimble::tools
