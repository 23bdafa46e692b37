// pack, plan and doctor.
#include <iostream>
#include <map>

#include "backends/backend.hpp"
#include "runtime/kv/kv_quality.hpp"
#include "runtime/kv/kv_setting.hpp"
#include "tools/cli/setup.hpp"
#include "tools/hub/resolve.hpp"
#include "tools/pack/pack.hpp"
#include "tools/selftest/self_test.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"
#include "tools/util/output.hpp"
#include "tools/util/processors.hpp"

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
          {"weights_bytes", "model file, read in place", plan.weights_bytes}};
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
   .kv_layers = THIMBLE_PLAN_KV_LAYERS})");
  write_file(path, kPlanOutput, text);
}

json::object plan_json(const Setup& setup, const Plan& plan) {
  json::object out;
  for (const Part& part : parts_of(plan)) out[part.key] = part.bytes;
  out.insert({{"model_file", std::filesystem::absolute(setup.model().name()).string()},
              {"ctx", plan.context},
              {"batch", plan.batch},
              {"threads", plan.threads},
              {"sessions", plan.sessions},
              {"checkpoints", plan.checkpoints},
              {"max_input_bytes", plan.max_input_bytes},
              {"kv_bits_per_value", plan.kv_bits_per_value},
              {"kv_kl", plan.kv_kl},
              {"kv_recall_kl", plan.kv_recall_kl},
              {"kv_kl_measured", plan.kv_kl_measured},
              {"layers", layer_report(setup)},
              {"settings", QualityReport(setup.model(), setup.options()).list}});
  return out;
}

void print_plan(const Setup& setup, const Plan& plan) {
  const ModelInfo& info = setup.model().info();
  std::cout << info.architecture << ", " << info.layers << " layers, " << info.kv_heads
            << " KV heads of " << info.head_size << ", " << info.weight_bits << "-bit weights\n"
            << "context " << plan.context << ", batch " << plan.batch << ", threads "
            << plan.threads << ", sessions " << plan.sessions << ", input up to "
            << plan.max_input_bytes << " bytes\n"
            << "KV " << setup.settings()[0].name() << ": " << fixed(plan.kv_bits_per_value, 2)
            << " bits a value";
  if (plan.kv_kl >= 0) {
    std::cout << ", KL from f16 " << fixed(plan.kv_kl, 4);
    if (plan.kv_recall_kl >= 0)
      std::cout << ", and " << fixed(plan.kv_recall_kl, 4) << " on far recall";
    std::cout << (plan.kv_kl_measured ? " (measured)" : " (estimated)");
  }
  Table table = {{"", "bytes", ""}};
  for (const Part& part : parts_of(plan)) {
    if (part.bytes > 0) table.push_back({part.label, join(part.bytes), byte_size(part.bytes)});
  }
  if (plan.state_bytes > 0) {
    std::cout << "\nstate " << byte_size(plan.state_bytes / (plan.sessions + plan.checkpoints))
              << " for each session and checkpoint; checkpoints " << plan.checkpoints;
  }
  std::cout << "\n\n";
  print_table(table);
  std::cout << '\n';
  print_table(QualityReport(setup.model(), setup.options()).table);
}

Plan checked_plan(const Setup& setup) {
  const Plan plan = setup.model().plan(setup.options());
  if (plan.kv_warning[0] != '\0') warn(plan.kv_warning);
  if (setup.arena_bytes() != 0 && plan.arena_bytes > setup.arena_bytes()) {
    fail("the arena has too few bytes (needs ", plan.arena_bytes, ", has ", setup.arena_bytes(),
         ")");
  }
  return plan;
}

}  // namespace

void pack_command(const Flags& flags) {
  const std::map<std::string, core::WeightType> weights = {{"q4", core::WeightType::kQ4},
                                                           {"q5", core::WeightType::kQ5},
                                                           {"q6", core::WeightType::kQ6},
                                                           {"q8", core::WeightType::kQ8},
                                                           {"f16", core::WeightType::kF16}};
  const std::map<std::string, Remedies> remedies = {{"none", Remedies::kNone},
                                                    {"centre", Remedies::kCentre},
                                                    {"first-token", Remedies::kFirstToken},
                                                    {"all", Remedies::kAll}};
  if (std::ranges::count(kDeviceNames, flags.runtime.backend) > 0) {
    throw UsageError("a model is packed on a CPU backend, and then runs on any backend");
  }
  check_backend(flags.runtime);
  PackOptions options;
  options.backend = flags.runtime.backend;
  options.batch = flags.runtime.batch;
  if (!flags.pack.weights.empty()) options.weights = weights.at(flags.pack.weights);
  options.remedies = remedies.at(flags.pack.conditioning);
  options.threads = thread_count(flags.runtime);
  if (!flags.pack.calibrate.empty()) options.calibration_text = read_document(flags.pack.calibrate);
  check_output(flags.output, posix::kModelOutput);
  pack_model(flags.runtime.model, flags.pack.chat_format, options, flags.output);

  const HostedModel model(flags.output, Verify::kMetadata);
  Options shown;
  shown.context = flags.runtime.context;
  const QualityReport quality(model, shown);
  const Plan plan = model.plan(shown);
  if (flags.json) {
    print_json({{"file", flags.output},
                {"weights_bytes", plan.weights_bytes},
                {"settings", quality.list}});
    return;
  }
  std::cout << flags.output << ": " << byte_size(plan.weights_bytes) << ". At a context of "
            << plan.context << ":\n\n";
  print_table(quality.table);
}

void plan_command(const Flags& flags) {
  const Setup setup(flags.runtime, Verify::kMetadata);
  const Plan plan = checked_plan(setup);
  if (!flags.header_file.empty()) write_header(flags.header_file, setup, plan);
  if (flags.json) {
    print_json(plan_json(setup, plan));
  } else {
    print_plan(setup, plan);
  }
}

void doctor_command(const Flags& flags) {
  json::object backends;
  std::string text = join("thimble " THIMBLE_VERSION ", arithmetic ", core::kArithmeticId, ", ",
                          default_thread_count(), " threads by default\n", describe_system(), '\n');
  for (const core::BackendEntry& entry : core::built_backends()) {
    backends[entry.variant] = entry.runs_here();
    text += join("backend ", entry.variant,
                 entry.runs_here() ? ": runs here" : ": not on this processor",
                 entry.backend == core::find_backend("auto") ? " (the default)\n" : "\n");
  }
  json::object devices;
  std::vector<FoundDevice> found;
  for (const std::string_view name : kDeviceNames) {
    const FoundDevice& device = found.emplace_back(std::string(name), flags.runtime.array_images);
    devices[name] = {{"runs_here", device.handle != nullptr}, {"detail", device.detail}};
    text += join(
        "backend ", name,
        device.handle ? ": runs here, if asked for: " : ": cannot be used: ", device.detail, '\n');
  }
  json::object report = {
      {"version", THIMBLE_VERSION}, {"system", describe_system()},
      {"devices", devices},         {"arithmetic", core::kArithmeticId},
      {"backends", backends},       {"backend", core::find_backend("auto")->name}};
  if (!flags.json) std::cout << text << std::flush;
  if (!flags.runtime.model.empty()) {
    const Setup setup(flags.runtime);
    const Plan plan = checked_plan(setup);
    report["model"] = plan_json(setup, plan);
    if (!flags.json) {
      std::cout << "\nthe model's checksums are right\n";
      print_plan(setup, plan);
    }
  }
  if (flags.self_test) {
    SelfTest test;
    test.add_backends(flags.runtime.backend, found);
    test.finish(flags.json ? std::optional(report) : std::nullopt, std::cout);
  } else if (flags.json) {
    print_json(report);
  }
}

}  // namespace thimble::tools
