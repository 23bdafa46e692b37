#include "tools/pack/kv_settings.hpp"

#include <cmath>

#include "runtime/kv/kv_quality.hpp"
#include "runtime/kv/kv_setting.hpp"
#include "tools/calibrate/gains.hpp"
#include "tools/eval/kl.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

// With fewer positions than this, the recent window would cost over 0.75 bits a value.
constexpr uint32_t kLeastBandedPositions = 512;

// The budgets that "auto" may stand for. The last is 8 bits everywhere.
constexpr double kLeastAutoBudget = 2.5;
constexpr double kAutoStep = 0.05;
constexpr double kMostAutoBudget = 8.25;
// For a model with no tokenizer, whose figures are of random tokens and so say little.
constexpr double kUnmeasuredBudget = 5.3;

// So that the last bit of a libm's logarithm cannot change the file.
float rounded(double kl) { return static_cast<float>(std::round(std::clamp(kl, 0.0, 1e3) * 1e6) / 1e6); }

class KvChooser {
 public:
  KvChooser(ModelWriter& writer, Draft& draft, const Options& options,
            std::span<const std::vector<Token>> held_out)
      : writer_(writer), draft_(draft), options_(options), held_out_(held_out) {}

  // All of these have a KV cache at once.
  void measure(std::initializer_list<const char*> names) {
    const auto model = writer_.open();
    std::vector<KvSetting> settings;
    for (const char* name : names) settings.push_back({name, ""});
    std::vector<KlResult> worst(settings.size());
    for (const std::vector<Token>& chunk : held_out_) {
      const std::vector<KlResult> results = measure_kl(*model, options_, settings, {&chunk, 1});
      for (size_t i = 0; i < worst.size(); ++i) {
        worst[i].kl_mean = std::max(worst[i].kl_mean, results[i].kl_mean);
        worst[i].recall_kl = std::max(worst[i].recall_kl, results[i].recall_kl);
      }
    }
    for (size_t i = 0; i < worst.size(); ++i) store(model->inside(), settings[i].kv, worst[i]);
  }

  // The least budget from `least` on that the measurements so far make out to be safe.
  [[nodiscard]] double least_safe_budget(double least) const {
    const auto model = writer_.open();
    for (auto steps = std::lround(least / kAutoStep);; ++steps) {
      const double budget = static_cast<double>(steps) * kAutoStep;
      if (budget >= kMostAutoBudget) return kMostAutoBudget;
      if (is_safe(model->inside(), fixed(budget, 2))) return budget;
    }
  }

  // Version 0.1.0 reads only `auto_bits`, so those are set too, to widths that are at least as safe.
  void set_auto(double budget) {
    const auto model = writer_.open();
    const core::Model& inside = model->inside();
    draft_.model.auto_budget = static_cast<float>(budget);
    core::LayerWidths widths{};
    for (const core::LayerKind kind : core::kAttendingKinds) {
      check(core::allocate_widths(inside.shape, kind, core::sensitivities_of(inside), budget + 2, widths));
    }
    for (size_t i = 0; i < inside.shape.layers; ++i) {
      if (!core::attends(inside.shape.kinds[i])) continue;
      draft_.model.layers[i]->keys->auto_bits = widths[i].key;
      draft_.model.layers[i]->values->auto_bits = widths[i].value;
    }
    const auto is_auto = [](const auto& measured) { return measured->setting == "auto"; };
    std::erase_if(draft_.model.measurements, is_auto);
    std::erase_if(draft_.model.band_measurements, is_auto);
  }

  [[nodiscard]] bool is_auto_safe() const { return is_safe(writer_.open()->inside(), "auto"); }

 private:
  static bool is_safe(const core::Model& model, const std::string& setting) {
    core::KvWidths widths;
    if (!core::parse_kv_setting(model, setting, "", widths).ok()) return false;
    const core::KvQuality quality = core::assess(model, widths);
    return quality.kl >= 0 && quality.worse_kl() <= core::kSafeKl;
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
};

}  // namespace

void make_room_for_bands(Draft& draft) {
  const core::Shape& shape = draft.shape;
  for (uint32_t i = 0; i < shape.layers; ++i) {
    const bool has_window = shape.kinds[i] == core::LayerKind::kWindow;
    const uint32_t positions = std::min(shape.trained_context, has_window ? shape.window : core::kMaxContext);
    if (!core::attends(shape.kinds[i]) || positions < kLeastBandedPositions) continue;
    add_plain_bands(shape.sizes[i].head_size, *draft.model.layers[i]->keys);
    add_plain_bands(shape.sizes[i].head_size, *draft.model.layers[i]->values);
  }
}

void choose_kv_settings(ModelWriter& writer, Draft& draft, const Options& options,
                        std::span<const std::vector<Token>> held_out) {
  KvChooser chooser(writer, draft, options, held_out);
  chooser.measure({"tq8", "4.5", "3.5", "3.25", "2.75"});
  double budget = draft.model.tokenizer ? chooser.least_safe_budget(kLeastAutoBudget) : kUnmeasuredBudget;
  chooser.set_auto(budget);
  chooser.measure({"auto", "tq6", "tq5", "tq4", "tq3", "tq2"});
  // The estimate may have been too hopeful. Each further try takes a longer step.
  for (double step = kAutoStep; draft.model.tokenizer && budget < kMostAutoBudget && !chooser.is_auto_safe(); step *= 2) {
    budget = chooser.least_safe_budget(budget + step);
    chooser.set_auto(budget);
    chooser.measure({"auto"});
  }
}

}  // namespace thimble::tools
