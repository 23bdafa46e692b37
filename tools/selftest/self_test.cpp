#include "tools/selftest/self_test.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "runtime/api/handles.hpp"
#include "tools/selftest/processor.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

// Every width on both sides and every head size, with lengths that end inside a tile.
constexpr std::array<AttentionCase, 12> kCases = {{{64, {2, 2}, 1, 2, 45, 32, 0},
                                                   {64, {3, 3}, 3, 1, 300, 7, 70},
                                                   {128, {4, 4}, 2, 2, 67, 16, 32},
                                                   {64, {4, 4}, 4, 1, 1100, 4, 1000},
                                                   {128, {5, 3}, 7, 1, 33, 5, 0},
                                                   {256, {6, 5}, 4, 1, 70, 3, 41},
                                                   {256, {3, 6}, 1, 1, 3, 1, 0},
                                                   {64, {8, 8}, 8, 1, 97, 9, 5},
                                                   {128, {16, 16}, 2, 1, 50, 8, 33},
                                                   {64, core::kBandedWidths, 3, 3, 330, 20, 70},
                                                   {128, core::kBandedWidths, 2, 2, 45, 32, 0},
                                                   {256, core::kBandedWidths, 4, 1, 100, 7, 41}}};

std::vector<std::pair<std::string, ModelSpec>> tiny_models() {
  ModelSpec llama;
  llama.shape.hidden_size = 64;
  llama.shape.sizes = core::in_every_layer({1, 64, 96});
  ModelSpec qwen = llama;
  qwen.shape.sizes = core::in_every_layer({1, 128, 96});
  qwen.features.qkv_bias = qwen.features.head_norms = true;
  qwen.weights = core::WeightType::kQ4;
  ModelSpec window = spec_with(core::LayerKind::kWindow);
  window.weights = core::WeightType::kF16;
  ModelSpec delta = spec_with(core::LayerKind::kDelta);
  delta.weights = core::WeightType::kQ6;
  ModelSpec rotated = llama;
  rotated.shape.sizes = core::in_every_layer({1, 64, 128});
  rotated.is_rotated = true;
  return {{"attention, q8 weights", llama},        {"biases and head norms, q4 weights", qwen},
          {"rotated q8 weights", rotated},         {"window layers, f16 weights", window},
          {"recurrent layers, q6 weights", delta}, {"bands, q8 weights", with_bands(llama)}};
}

// The logits of a prompt, in batches, and of three generated tokens that are fed back as given.
std::vector<float> forward_pass(const HostedModel& model, const core::Backend& backend,
                                thimble_device* device) {
  // With bands, it is long enough to leave the recent window.
  const bool has_bands = model.inside().has_bands(core::LayerKind::kAttention);
  const uint32_t prompt_tokens = has_bands ? 69 : 37;
  const uint32_t length = prompt_tokens + 3;
  Options options;
  options.context = length;
  options.kv = has_bands ? "6" : "tq8";
  options.device = device;
  const HostedSession hosted(model, options);
  core::unwrap(hosted.pool.get())->engine.machine.backend = &backend;

  const size_t vocabulary = model.info().vocabulary;
  core::Random random(1);
  std::vector<Token> tokens(length);
  for (Token& token : tokens) token = static_cast<Token>(random.next() % vocabulary);
  std::vector<float> rows(hosted.plan.batch * vocabulary);
  Request request;
  request.logits = rows.data();
  request.logits_rows = hosted.plan.batch;
  std::vector<float> logits;
  for (uint32_t begin = 0, end = prompt_tokens; end <= length; begin = end++) {
    check(hosted.session.append(std::span(tokens).subspan(begin, end - begin), request));
    Step last;
    check(hosted.session.run(last, [&](const Step& step) {
      logits.insert(logits.end(), rows.data(), rows.data() + step.logits_count * vocabulary);
    }));
  }
  return logits;
}

bool same_bits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

std::string to_text(const Comparison& c) {
  return join(fixed(c.outputs.overall, 4), ", worst row ", fixed(c.outputs.worst_row, 4),
              c.encoding > 0 ? ", encoding " + fixed(c.encoding, 4) : "");
}

json::value to_json_value(const Comparison& c) {
  // JSON has no infinity.
  if (!std::isfinite(c.outputs.overall + c.encoding)) return "not finite";
  json::object out = {{"overall", c.outputs.overall}, {"worst_row", c.outputs.worst_row}};
  if (c.encoding > 0) out["encoding"] = c.encoding;
  return out;
}

constexpr Comparison kAttentionLimits = {kEncodingTolerance, kAttentionTolerance};
constexpr Comparison kLogitLimits = {0, kLogitTolerance};

}  // namespace

std::string describe_system() {
  utsname system{};
  if (uname(&system) != 0) return "an unknown system";
#if defined(__clang__)
  constexpr const char* kCompiler = "Clang " __clang_version__;
#else
  constexpr const char* kCompiler = "GCC " __VERSION__;
#endif
  return join(system.sysname, ' ', system.release, " on ", system.machine, ", built by ",
              kCompiler);
}

FoundDevice::FoundDevice(std::string device_name, const std::string& image_folder)
    : name(std::move(device_name)) {
  const Status opened = open_device(name, image_folder, handle);
  status = opened.status;
  detail = opened.ok() ? thimble_device_description(handle.get()) : explain(opened);
}

SelfTest::SelfTest() {
  const core::Backend& scalar = *core::find_backend("scalar");
  for (const auto& [name, spec] : tiny_models()) {
    Pass& pass = passes_.emplace_back(Pass{name, seeded_model(spec), {}});
    pass.logits = forward_pass(*pass.model, scalar, nullptr);
  }
}

void SelfTest::run(Subject subject, core::Accelerator& attention, const core::Backend& backend,
                   thimble_device* device) {
  // `compare` fills in the figures, and says whether they are within tolerance.
  const auto add_check = [&](const std::string& name, auto compare) {
    try {
      Comparison figures;
      const bool is_near = compare(figures);
      const bool passed = subject.exact ? figures.same_bits : is_near;
      subject.checks.push_back({name, passed ? Verdict::kPassed : Verdict::kFailed, figures, ""});
    } catch (const Failure& failure) {
      const bool declined = !subject.exact && failure.status == THIMBLE_UNSUPPORTED;
      subject.checks.push_back(
          {name, declined ? Verdict::kSkipped : Verdict::kFailed, std::nullopt, failure.what()});
    }
  };
  for (const AttentionCase& each : kCases) {
    add_check("attention: " + each.name(), [&](Comparison& figures) {
      check(compare_with_scalar(attention, each, figures));
      return figures.within_tolerance();
    });
  }
  for (const Pass& pass : passes_) {
    add_check("forward pass: " + pass.name, [&](Comparison& figures) {
      const std::vector<float> logits = forward_pass(*pass.model, backend, device);
      figures.outputs = deviation(pass.logits, logits, pass.model->info().vocabulary);
      figures.same_bits = same_bits(pass.logits, logits);
      return figures.outputs.within(kLogitTolerance);
    });
  }
  subjects_.push_back(std::move(subject));
}

void SelfTest::add(const std::string& name, const core::Backend& backend) {
  run({name, "", true, {}}, *std::make_unique<ProcessorAttention>(&backend), backend, nullptr);
}

void SelfTest::add(thimble_device& device) {
  core::Accelerator& accelerator = *device.accelerator;
  run({accelerator.name(), accelerator.description(), false, {}}, accelerator,
      *core::find_backend("auto"), &device);
}

void SelfTest::add_backends(const std::string& name, const std::vector<FoundDevice>& devices) {
  for (const core::BackendEntry& entry : core::built_backends()) {
    const bool named = name == "auto" || name == entry.variant || name == entry.backend->name;
    if (named && entry.runs_here()) add(entry.variant, *entry.backend);
  }
  for (const FoundDevice& device : devices) {
    if (name != device.name && (name != "auto" || device.status == THIMBLE_NO_DEVICE)) continue;
    if (device.handle) {
      add(*device.handle);
    } else {
      subjects_.push_back({device.name,
                           "not open",
                           false,
                           {{"open", Verdict::kFailed, std::nullopt, device.detail}}});
    }
  }
  if (subjects_.empty()) fail("the ", name, " backend does not run here, so it cannot be tested");
}

size_t SelfTest::Subject::count(Verdict verdict) const {
  return static_cast<size_t>(std::ranges::count(checks, verdict, &Check::verdict));
}

bool SelfTest::Subject::passed() const {
  return count(Verdict::kFailed) == 0 && count(Verdict::kPassed) > 0;
}

json::object SelfTest::Subject::to_json() const {
  constexpr std::array kNames = {"passed", "skipped", "failed"};
  json::array list;
  for (const Check& each : checks) {
    json::object row = {{"name", each.name},
                        {"result", kNames.at(static_cast<size_t>(each.verdict))}};
    if (each.figures) row["deviation"] = to_json_value(*each.figures);
    if (!each.error.empty()) row["error"] = each.error;
    list.push_back(row);
  }
  return {{"backend", name},
          {"description", description},
          {"exact", exact},
          {"passed", passed()},
          {"checks", list}};
}

// A device's every figure is of interest, and a CPU backend's only if it is wrong.
void SelfTest::Subject::print(std::ostream& out) const {
  constexpr std::array kNames = {"  ok      ", "  skipped ", "  FAILED  "};
  out << name;
  if (!exact) out << " (" << description << ')';
  out << (passed() ? ": passed, " : ": FAILED, ") << count(Verdict::kPassed) << " of "
      << checks.size() << (exact ? " checks with the same bits\n" : " checks within tolerance\n");
  for (const Check& each : checks) {
    if (exact && each.verdict == Verdict::kPassed) continue;
    out << kNames.at(static_cast<size_t>(each.verdict)) << each.name << ": "
        << (each.figures ? to_text(*each.figures) : each.error) << '\n';
  }
}

void SelfTest::finish(std::optional<json::object> as_json, std::ostream& out) const {
  std::string failed;
  for (const Subject& subject : subjects_) {
    if (!subject.passed()) failed += (failed.empty() ? "" : ", ") + subject.name;
  }
  if (as_json) {
    json::array backends;
    for (const Subject& subject : subjects_) backends.push_back(subject.to_json());
    (*as_json)["self_test"] = {{"passed", failed.empty()},
                               {"attention_tolerance", to_json_value(kAttentionLimits)},
                               {"logit_tolerance", to_json_value(kLogitLimits)},
                               {"backends", backends}};
    out << json_text(*as_json) << '\n';
  } else {
    out << "\nself-test against scalar; figures are relative RMS errors"
        << "\na device's limit in attention: " << to_text(kAttentionLimits)
        << "\na device's limit in a forward pass: " << to_text(kLogitLimits) << "\n\n";
    for (const Subject& subject : subjects_) subject.print(out);
  }
  out.flush();
  if (!failed.empty()) fail("the self-test failed on ", failed);
}

}  // namespace thimble::tools
