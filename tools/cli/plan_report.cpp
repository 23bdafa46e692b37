#include "tools/cli/plan_report.hpp"

#include <iostream>

#include "runtime/kv/kv_quality.hpp"
#include "runtime/kv/kv_setting.hpp"
#include "tools/draft/matrices.hpp"
#include "tools/util/format.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

constexpr OutputKind kPlanOutput = {"header written by `thimble plan`",
                                    "/* Written by `thimble plan`."};

const char* verdict(const HostedModel& model, const Plan& plan) {
  const float kl =
      core::KvQuality{static_cast<float>(plan.kv_kl), static_cast<float>(plan.kv_recall_kl)}
          .worse_kl();
  // Such a model was measured on random tokens, which say little of any text.
  if (!model.info().has_tokenizer && kl > 0) return "unknown";
  if (kl > core::kHarmfulKl) return "harmful";
  return kl > core::kSafeKl ? "some loss" : "safe";
}

// Memory beside quality, for f16 and for each setting that `pack` measured.
struct QualityReport {
  QualityReport(const HostedModel& model, const Options& options) {
    std::vector<core::Measurement> measured = {{"f16", core::kF16Bits}};
    for (uint32_t i = 0; i < model.inside().measurement_count(); ++i) {
      measured.push_back(model.inside().measurement(i));
    }
    std::ranges::stable_sort(measured, std::greater(), &core::Measurement::bits);
    for (const core::Measurement& each : measured) {
      const std::string name(each.setting);
      const Plan plan = model.plan(KvSetting{name, ""}.applied_to(options));
      table.push_back({name, fixed(plan.kv_bits_per_value, 2), byte_size(plan.kv_bytes),
                       byte_size(plan.arena_bytes), fixed(plan.kv_kl, 4),
                       plan.kv_recall_kl < 0 ? "" : fixed(plan.kv_recall_kl, 4),
                       verdict(model, plan)});
      list.push_back({{"kv_quant", name},
                      {"kv_bits_per_value", plan.kv_bits_per_value},
                      {"kv_bytes", plan.kv_bytes},
                      {"arena_bytes", plan.arena_bytes},
                      {"kl", plan.kv_kl},
                      {"recall_kl", plan.kv_recall_kl},
                      {"verdict", verdict(model, plan)}});
    }
  }

  Table table = {{"--kv-quant", "bits", "KV cache", "arena", "KL from f16", "on recall", ""}};
  json::array list;
};

// The width of a side, or the mean over its bands and heads.
json::value side_bits(const core::KvWidths& widths, const core::Layer& layer, core::Side side) {
  const core::Widths own = widths.layers[layer.index];
  if (own != core::kBandedWidths) return own.of(side);
  double total = 0;
  for (uint32_t head = 0; head < layer.shape.kv_heads; ++head) {
    total += widths.tile(layer, head).bands.of(side).total();
  }
  return total * core::kBandChannels / layer.shape.kv_size();
}

json::array layer_report(const Setup& setup) {
  const core::Model& model = setup.model().inside();
  core::KvWidths widths;
  check(core::parse_kv_setting(model, setup.settings()[0].kv, setup.settings()[0].layers, widths));
  constexpr std::array kKinds = {"attention", "window", "delta", "convolution"};
  json::array layers;
  for (uint32_t i = 0; i < model.shape.layers; ++i) {
    const core::Layer layer = model.layer(i);
    layers.push_back({{"kind", kKinds.at(static_cast<size_t>(layer.shape.kind))},
                      {"banded", widths.layers[i] == core::kBandedWidths},
                      {"key_bits", side_bits(widths, layer, core::Side::kKey)},
                      {"value_bits", side_bits(widths, layer, core::Side::kValue)},
                      {"key_sensitivity", layer.keys.sensitivity},
                      {"value_sensitivity", layer.values.sensitivity}});
  }
  return layers;
}

uint64_t total_bytes(const Plan& plan) { return plan.weights_bytes + plan.arena_bytes; }

struct Part {
  const char* key;
  const char* label;
  uint64_t bytes;
};

std::vector<Part> parts_of(const Plan& plan) {
  return {{"kv_bytes", "KV blocks", plan.kv_bytes},
          {"state_bytes", "windows, recurrent state and checkpoints", plan.state_bytes},
          {"scratch_bytes", "scratch: tokenizer, activations, logits", plan.scratch_bytes},
          {"position_bytes", "rotary phases", plan.position_bytes},
          {"cache_bytes", "pool and prefix tables", plan.cache_bytes},
          {"session_bytes", "sessions: tokens and text", plan.session_bytes},
          {"arena_bytes", "arena, in all", plan.arena_bytes},
          {"device_bytes", "the device's own buffers", plan.device_bytes},
          {"weights_bytes", "model file, read in place", plan.weights_bytes},
          {"table_bytes", "of that, a table read a token at a time", plan.table_bytes},
          {"total_bytes", "file and arena", total_bytes(plan)}};
}

// The two kinds of error are nearly independent, so their KLs add up. Negative if one is unknown.
double total_kl(const Plan& plan) {
  return plan.weights_kl < 0 || plan.kv_kl < 0 ? -1 : plan.weights_kl + plan.kv_kl;
}

json::object summary_json(const HostedModel& model, const Plan& plan) {
  return {{"weights_bytes", plan.weights_bytes},
          {"arena_bytes", plan.arena_bytes},
          {"total_bytes", total_bytes(plan)},
          {"ctx", plan.context},
          {"vocabulary", model.info().vocabulary},
          {"weight_bits", mean_weight_bits(model.inside())},
          {"weights_kl", plan.weights_kl},
          {"kv_bits_per_value", plan.kv_bits_per_value},
          {"kv_kl", plan.kv_kl},
          {"total_kl", total_kl(plan)}};
}

std::string quality_lines(const HostedModel& model, const Plan& plan, const std::string& kv) {
  std::string text = join("weights: ", fixed(mean_weight_bits(model.inside()), 2), " bits each");
  if (plan.weights_kl >= 0)
    text += join(", KL from f16 ", fixed(plan.weights_kl, 4), " (measured)");
  text += join("\nKV ", kv, ": ", fixed(plan.kv_bits_per_value, 2), " bits a value");
  if (plan.kv_kl >= 0) {
    text += join(", KL from f16 ", fixed(plan.kv_kl, 4));
    if (plan.kv_recall_kl >= 0)
      text += join(", and ", fixed(plan.kv_recall_kl, 4), " on far recall");
    text += plan.kv_kl_measured ? " (measured)" : " (estimated)";
  }
  if (total_kl(plan) >= 0)
    text +=
        join("\ntogether: a KL of about ", fixed(total_kl(plan), 4), " from f16 weights and cache");
  return text + '\n';
}

}  // namespace

void warn_of_harm(const Plan& plan) {
  for (const char* warning : {plan.weights_warning, plan.kv_warning}) {
    if (warning[0] != '\0') warn(warning);
  }
}

void print_packed(const HostedModel& model, const Options& options, bool as_json) {
  const QualityReport quality(model, options);
  const Plan plan = model.plan(options);
  if (as_json) {
    json::object out = summary_json(model, plan);
    out.insert({{"file", model.name()}, {"settings", quality.list}});
    print_json(out);
    return;
  }
  std::cout << model.name() << ": " << byte_size(plan.weights_bytes) << ", and "
            << byte_size(total_bytes(plan)) << " with the arena for a context of " << plan.context
            << '\n'
            << quality_lines(model, plan, "auto") << '\n';
  print_table(quality.table);
}

void write_header(const Path& path, const Setup& setup, const Plan& plan) {
  std::string text =
      join(kPlanOutput.signature,
           " Start the pool's options from THIMBLE_PLAN_OPTIONS. */\n#pragma once\n\n");
  const auto define = [&](const char* name, const auto& value) {
    text += join("#define THIMBLE_PLAN_", name, ' ', value, '\n');
  };
  define("ARENA_BYTES", plan.arena_bytes);
  define("KV_BYTES", plan.kv_bytes);
  define("MODEL_BYTES", plan.weights_bytes);
  define("CONTEXT", plan.context);
  define("BATCH", plan.batch);
  define("THREADS", plan.threads);
  define("SESSIONS", plan.sessions);
  define("CHECKPOINTS", plan.checkpoints > 0 ? join(plan.checkpoints) : "THIMBLE_NO_CHECKPOINTS");
  define("DRAFT", plan.draft > 0 ? join(plan.draft) : "THIMBLE_NO_DRAFT");
  define("STEP_WORK", setup.options().step_work);
  define("CACHE_TOKENS", plan.cache_tokens);
  define("MAX_INPUT_BYTES", plan.max_input_bytes);
  define("KV", '"' + setup.settings()[0].kv + '"');
  define("KV_LAYERS", '"' + setup.settings()[0].layers + '"');
  define("OPTIONS", R"(\
  {.struct_size = sizeof(thimble_options), .context = THIMBLE_PLAN_CONTEXT, \
   .batch = THIMBLE_PLAN_BATCH, .threads = THIMBLE_PLAN_THREADS, \
   .sessions = THIMBLE_PLAN_SESSIONS, .cache_tokens = THIMBLE_PLAN_CACHE_TOKENS, \
   .max_input_bytes = THIMBLE_PLAN_MAX_INPUT_BYTES, \
   .checkpoints = THIMBLE_PLAN_CHECKPOINTS, .kv = THIMBLE_PLAN_KV, \
   .kv_layers = THIMBLE_PLAN_KV_LAYERS, .draft = THIMBLE_PLAN_DRAFT, \
   .step_work = THIMBLE_PLAN_STEP_WORK})");
  write_file(path, kPlanOutput, text);
}

json::object plan_json(const Setup& setup, const Plan& plan) {
  json::object out = summary_json(setup.model(), plan);
  for (const Part& part : parts_of(plan)) out[part.key] = part.bytes;
  out.insert({{"model_file", std::filesystem::absolute(setup.model().name()).string()},
              {"chat_format", setup.model().info().chat_format},
              {"kv_quant", setup.settings()[0].name()},
              {"batch", plan.batch},
              {"draft", plan.draft},
              {"step_work", plan.step_work},
              {"token_work", plan.token_work},
              {"threads", plan.threads},
              {"sessions", plan.sessions},
              {"checkpoints", plan.checkpoints},
              {"max_input_bytes", plan.max_input_bytes},
              {"kv_recall_kl", plan.kv_recall_kl},
              {"kv_kl_measured", plan.kv_kl_measured},
              {"layers", layer_report(setup)},
              {"settings", QualityReport(setup.model(), setup.options()).list}});
  return out;
}

void print_plan(const Setup& setup, const Plan& plan) {
  const ModelInfo& info = setup.model().info();
  std::cout << info.architecture << ", " << info.layers << " layers, " << info.kv_heads
            << " KV heads of " << info.head_size << ", " << info.vocabulary << " tokens\n"
            << "context " << plan.context << ", batch " << plan.batch << ", draft " << plan.draft
            << ", threads " << plan.threads << ", sessions " << plan.sessions << ", input up to "
            << plan.max_input_bytes << " bytes\n"
            << "work in multiply-adds: up to " << plan.step_work << " a step, and "
            << plan.token_work << " a token\n"
            << quality_lines(setup.model(), plan, setup.settings()[0].name());
  Table table = {{"", "bytes", ""}};
  for (const Part& part : parts_of(plan)) {
    if (part.bytes > 0) table.push_back({part.label, join(part.bytes), byte_size(part.bytes)});
  }
  if (plan.state_bytes > 0) {
    std::cout << "state " << byte_size(plan.state_bytes / (plan.sessions + plan.checkpoints))
              << " for each session and checkpoint; checkpoints " << plan.checkpoints << '\n';
  }
  std::cout << '\n';
  print_table(table);
  std::cout << '\n';
  print_table(QualityReport(setup.model(), setup.options()).table);
}

}  // namespace thimble::tools
