#include "tools/pack/kv_settings.hpp"

#include <algorithm>
#include <cmath>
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
  const auto moved = std::span(swapped).subspan(text[0] == model.vocabulary.bos ? 1 : 0);
  std::ranges::rotate(moved, moved.last(text.size() / 2).begin());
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
      while (next + 1 < safe && !is_safe(quality_of(next))) ++next;
      if (tries >= 3) next = (unsafe + safe) / 2;
      (is_safe(measured_quality_of(next)) ? safe : unsafe) = next;
    }
    return safe;
  }

  // Of the budgets that were tried for it, only its own measurement is kept.
  void set_auto(int tenths) {
    const core::KvQuality quality = measured_quality_of(tenths);
    for (auto* list : {&draft_.model.measurements, &draft_.model.band_measurements}) {
      std::erase_if(*list,
                    [&](const auto& measured) { return tried_.contains(measured->setting); });
    }
    draft_.model.auto_budget = static_cast<float>(tenths / 10.0);
    const auto model = writer_.open();
    store(model->inside(), "auto",
          {.kl_mean = static_cast<double>(quality.kl),
           .recall_kl = static_cast<double>(quality.recall_kl)});
    set_plain_auto(model->inside(), tenths / 10.0);
  }

 private:
  // Version 0.1.0 reads only `auto_bits`. Without bands it takes two bits more to be as safe.
  void set_plain_auto(const core::Model& model, double budget) {
    core::LayerWidths widths{};
    for (const core::LayerKind kind : core::kAttendingKinds) {
      const double bits = budget + (model.has_bands(kind) ? 2 : 0);
      check(core::allocate_widths(model.shape, kind, core::sensitivities_of(model), bits, widths));
    }
    for (size_t i = 0; i < model.shape.layers; ++i) {
      if (!core::attends(model.shape.kinds[i])) continue;
      draft_.model.layers[i]->keys->auto_bits = widths[i].key;
      draft_.model.layers[i]->values->auto_bits = widths[i].value;
    }
  }

  static bool is_safe(const core::KvQuality& quality) {
    return quality.kl >= 0 && quality.worse_kl() <= core::kSafeKl;
  }

  [[nodiscard]] core::KvQuality quality_of(int tenths) const {
    const auto model = writer_.open();
    core::KvWidths widths;
    check(core::parse_kv_setting(model->inside(), budget_name(tenths), "", widths));
    return core::assess(model->inside(), widths);
  }

  // This decides the default. The KL of one half can be off by as much as a tenth of a bit buys.
  core::KvQuality measured_quality_of(int tenths) {
    if (!quality_of(tenths).measured) {
      measure({tried_.insert(budget_name(tenths)).first->c_str()}, Effort::kBothHalves);
    }
    return quality_of(tenths);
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
  chooser.set_auto(draft.model.tokenizer ? chooser.least_safe_tenths() : kUnmeasuredTenths);
}

}  // namespace thimble::tools
