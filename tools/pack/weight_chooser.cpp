#include "tools/pack/weight_chooser.hpp"

#include "runtime/kv/kv_quality.hpp"

namespace thimble::tools {
namespace {

// The default cache takes nearly all of kSafeKl on the held-out text. The weights take less, so
// that the two together stay within twice that on other text.
constexpr double kSafeWeightsKl = 0.8 * static_cast<double>(core::kSafeKl);

// The first of the written texts are prose, a chat, code and another language.
constexpr size_t kProbeTexts = 4;

// Of each, only the start is taken.
size_t probe_tokens(size_t text_tokens) { return core::ceil_div<size_t>(text_tokens, 4); }

Texts probe_texts(const Texts& written) {
  Texts texts(written.begin(), written.begin() + kProbeTexts);
  for (auto& text : texts) text.resize(probe_tokens(text.size()));
  return texts;
}

}  // namespace

double WeightChooser::cost_of_comparing(const Draft& draft, size_t text_tokens) {
  return cost_of_sensitivities(draft, kProbeTexts * probe_tokens(text_tokens));
}

WeightChooser::WeightChooser(const Draft& draft, LayerRunner& runner, const Candidates& candidates,
                             const PackTexts& texts, const WeightsJudge& judge,
                             bool compares_matrices)
    : candidates_(candidates),
      judge_(judge),
      allocation_(draft, candidates,
                  compares_matrices
                      ? measure_sensitivities(draft, runner, candidates, probe_texts(texts.written))
                      : std::vector<double>(draft.matrices.size(), 1)) {}

double WeightChooser::measure(const WidthChoice& choice) {
  if (!measured_.contains(choice)) measured_[choice] = judge_.kl_of(candidates_.source(choice));
  if (const double harm = allocation_.harm(choice); harm > 0)
    kl_per_harm_ = measured_[choice] / harm;
  return measured_[choice];
}

double WeightChooser::estimate(const WidthChoice& choice) const {
  return kl_per_harm_ * allocation_.harm(choice);
}

WidthChoice WeightChooser::smallest_safe() {
  const auto choice_of = [&](int tenths) { return allocation_.for_bits(tenths / 10.0); };
  int unsafe = static_cast<int>(10 * kLeastWeightBits) - 1;
  int safe = static_cast<int>(10 * kMostWeightBits);
  for (int tries = 0; unsafe + 1 < safe; ++tries) {
    // The estimates usually tell where to look. If they keep missing, it bisects.
    int next = unsafe + 1;
    while (next + 1 < safe && estimate(choice_of(next)) > kSafeWeightsKl) ++next;
    if (tries >= 4) next = (unsafe + safe) / 2;
    (measure(choice_of(next)) <= kSafeWeightsKl ? safe : unsafe) = next;
  }
  return choice_of(safe);
}

}  // namespace thimble::tools
