#include "tools/pack/pack.hpp"

#include <cmath>

#include "runtime/kv/kv_quality.hpp"
#include "tools/calibrate/corpus.hpp"
#include "tools/calibrate/sensitivity.hpp"
#include "tools/eval/kl.hpp"
#include "tools/pack/model_writer.hpp"

namespace thimble::tools {
namespace {

using Chunks = std::vector<std::vector<Token>>;

// The last is held out, to measure the result on.
constexpr size_t kChunks = 5;
constexpr size_t kShortestChunk = 32;
// The mean bits that `auto` may take, in turn, until it does the model no harm.
constexpr std::array kAutoBudgets = {core::kAutoBits, 6.25, 8.25};

// Evenly spaced through the text, and not overlapping.
Chunks choose_chunks(const HostedModel& model, const std::optional<std::string>& text,
                     uint32_t chunk_tokens) {
  size_t size = std::max(std::min(chunk_tokens, model.info().trained_context), 4U);
  std::vector<Token> tokens;
  if (model.info().has_tokenizer) {
    tokens = model.tokenize(text ? *text : built_in_corpus());
  } else if (text) {
    fail("the model has no tokenizer, so it cannot be calibrated on a text");
  } else {
    core::Random random(1);
    tokens.resize(kChunks * size);
    for (Token& token : tokens) token = static_cast<Token>(random.next() % model.info().vocabulary);
  }
  if (tokens.size() < kChunks * std::min(size, kShortestChunk)) {
    fail("the calibration text has ", tokens.size(), " tokens; it needs at least ",
         kChunks * kShortestChunk, ", and about ", kChunks * size, " are best");
  }
  size = std::min(size, tokens.size() / kChunks);
  Chunks chunks;
  for (size_t i = 0; i < kChunks; ++i) {
    chunks.push_back(cut_chunk(model, tokens, i * (tokens.size() - size) / (kChunks - 1), size));
  }
  return chunks;
}

void choose_widths(const core::Sensitivities& sensitivities, double mean_bits, Draft& draft) {
  core::LayerWidths widths{};
  check(core::allocate_widths(draft.shape, sensitivities, mean_bits, widths));
  for (size_t i = 0; i < draft.shape.layers; ++i) {
    if (!core::attends(draft.shape.kinds[i])) continue;
    schema::LayerT& layer = *draft.model.layers[i];
    layer.keys->sensitivity = sensitivities[i][0];
    layer.values->sensitivity = sensitivities[i][1];
    layer.keys->auto_bits = widths[i].key;
    layer.values->auto_bits = widths[i].value;
  }
}

// Each setting's result on the chunk that it harms most.
std::vector<KlResult> worst_results(const HostedModel& model, const Options& options,
                                    std::span<const KvSetting> settings, const Chunks& chunks) {
  std::vector<KlResult> worst(settings.size());
  for (const std::vector<Token>& chunk : chunks) {
    const std::vector<KlResult> results = measure_kl(model, options, settings, {&chunk, 1});
    for (size_t i = 0; i < worst.size(); ++i) {
      if (&chunk == chunks.data() || results[i].kl_mean > worst[i].kl_mean) worst[i] = results[i];
    }
  }
  return worst;
}

void measure_settings(const HostedModel& model, const Options& options, const Chunks& held_out,
                      schema::ModelT& out) {
  out.measurements.clear();
  // The settings are measured in two rounds, to halve the KV caches that are alive at once.
  for (const auto& round : {std::array{"auto", "tq8", "tq4", "tq3", "tq2"},
                            std::array{"tq6", "tq5", "4.5", "3.5", "3.25"}}) {
    std::vector<KvSetting> settings;
    settings.reserve(round.size());
    for (const char* name : round) settings.push_back({name, ""});
    for (const KlResult& result : worst_results(model, options, settings, held_out)) {
      core::KvFormat format;
      check(core::parse_kv_setting(model.inside(), result.setting.kv, "", format));
      auto& stored = *out.measurements.emplace_back(std::make_unique<schema::MeasurementT>());
      stored.setting = result.setting.kv;
      stored.bits = static_cast<float>(result.bits_per_value);
      stored.harm = core::predicted_harm(core::sensitivities_of(model.inside()), format.widths());
      // Rounded, so that the last bit of a libm's logarithm cannot change the file.
      stored.kl = static_cast<float>(std::round(std::clamp(result.kl_mean, 0.0, 1e3) * 1e6) / 1e6);
    }
  }
  std::ranges::stable_sort(out.measurements, std::greater(), [](const auto& m) { return m->bits; });
}

bool is_auto_harmful(const schema::ModelT& model) {
  // With no tokenizer the measurements are of random tokens, and say little.
  return model.tokenizer && std::ranges::any_of(model.measurements, [](const auto& measured) {
           return measured->setting == "auto" && measured->kl > core::kHarmfulKl;
         });
}

}  // namespace

void pack(Draft& draft, const PackOptions& options, const Path& output) {
  ModelWriter writer(draft, options.weights, output);
  const Threads threads(options.threads);
  Options running = threads.options();
  running.batch = options.batch;
  running.backend = options.backend.c_str();

  Chunks fitting = choose_chunks(*writer.open(), options.calibration_text, options.chunk_tokens);
  Chunks held_out = {fitting.back()};
  fitting.pop_back();
  // A text of the user's may be far easier than what the model will meet.
  if (options.calibration_text) {
    held_out.push_back(choose_chunks(*writer.open(), std::nullopt, options.chunk_tokens).back());
  }

  fit_conditioning(*writer.open(), running, fitting, options.remedies, draft.model);
  const core::Sensitivities sensitivities =
      estimate_sensitivities(*writer.open(), running, std::span(fitting).first(2));
  for (const double mean_bits : kAutoBudgets) {
    choose_widths(sensitivities, mean_bits, draft);
    measure_settings(*writer.open(), running, held_out, draft.model);
    // A remedy that was left out is there to be measured, at the usual bits.
    if (!is_auto_harmful(draft.model) || options.remedies != Remedies::kAll) break;
  }
  if (options.before_commit) options.before_commit();
  writer.commit();
}

}  // namespace thimble::tools
