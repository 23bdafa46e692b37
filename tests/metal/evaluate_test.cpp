// Whole models through the simulator, as sessions.
#include <doctest/doctest.h>

#include "backends/metal/metal.hpp"
#include "tests/metal/simulator.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

// Options for a simulator that can be watched and broken.
struct Rig {
  Rig(uint32_t context, const char* kv, uint32_t batch = 0)
      : on_cpu(options_for(context, kv, batch)), options(on_cpu) {
    on_cpu.backend = "scalar";
    options.device = device.get();
  }

  MetalControls controls;
  std::unique_ptr<posix::Device> device = device_of([this] { return metal_simulator(controls); });
  Options on_cpu, options;
};

std::vector<Token> prompt_of(size_t length, uint64_t seed = 1) {
  core::Random random(seed);
  return random_tokens(length, random);
}

// Of the logits of every token, relative to their root mean square.
double error_against_scalar(const HostedModel& model, const Rig& rig, size_t length) {
  const std::vector<float> expected = all_logits(model, rig.on_cpu, prompt_of(length));
  std::vector<float> found = all_logits(model, rig.options, prompt_of(length));
  REQUIRE(found.size() == expected.size());
  double error = 0;
  double energy = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    error += std::pow(static_cast<double>(found[i] - expected[i]), 2);
    energy += std::pow(static_cast<double>(expected[i]), 2);
  }
  return std::sqrt(error / energy);
}

ModelSpec spec_with_every_part() {
  ModelSpec spec;
  spec.features = {.qkv_bias = true, .output_bias = true, .head_norms = true};
  spec.shape.heads = 4;
  spec.shape.sizes = core::in_every_layer({2, 64, 32});
  return spec;
}

Status try_run(const HostedSession& hosted, std::span<const Token> prompt) {
  check(hosted.session.start(prompt, greedy(2)));
  Step last;
  return hosted.session.run(last);
}

bool runs_as(const HostedSession& hosted, std::span<const Token> prompt, const Outcome& expected) {
  return run(hosted.session, prompt, greedy(2)).equals(expected);
}

}  // namespace

TEST_CASE("in f16, Llama, Qwen2 and Qwen3 give the scalar backend's logits") {
  for (const char* family : {"llama", "qwen2", "qwen3"}) {
    CAPTURE(std::string(family));
    Rig rig(64, "f16", 9);
    CHECK(error_against_scalar(fixture_model(family), rig, 19) < 1e-4);
    CHECK(rig.controls.command_buffers == 3);
  }
  ModelSpec spec = spec_with_every_part();
  spec.weights = core::WeightType::kF16;
  CHECK(error_against_scalar(*seeded_model(spec), Rig(64, "f16"), 12) < 1e-4);

  spec.is_rotated = true;
  spec.shape.hidden_size = 128;
  spec.shape.sizes = core::in_every_layer({spec.shape.sizes[0].kv_heads, 64, 192});
  CHECK(error_against_scalar(*seeded_model(spec), Rig(64, "f16"), 12) < 1e-4);
}

// The processor rounds activations, queries and softmax weights to 8 bits or fewer. The GPU does
// not, so the two differ by that noise.
TEST_CASE("quantized weights and tiles give logits near to the scalar backend's") {
  using enum core::WeightType;
  for (const core::WeightType type : {kQ4, kQ5, kQ6, kQ8}) {
    CAPTURE(static_cast<int>(type));
    ModelSpec spec = spec_with_every_part();
    spec.weights = type;
    CHECK(error_against_scalar(*seeded_model(spec), Rig(64, "tq8"), 8) < 0.04);
  }
  for (const char* family : {"llama", "qwen3"}) {
    CAPTURE(std::string(family));
    CHECK(error_against_scalar(fixture_model(family), Rig(64, "k6v5"), 34) < 0.06);
  }
}

TEST_CASE("a batch or a token is one command buffer, and makes no buffer or pipeline") {
  Rig rig(64, "tq4", 8);
  const HostedSession hosted(fixture_model("qwen3"), rig.options);
  CHECK(rig.controls.allocated_bytes == hosted.plan.arena_bytes + hosted.plan.device_bytes);
  const int made = rig.controls.objects_made;
  hosted.prefill(prompt_of(16));
  CHECK(rig.controls.command_buffers == 2);
  CHECK(run(hosted.session, prompt_of(8, 2), greedy(6)).tokens.size() == 6);
  CHECK(rig.controls.command_buffers == 2 + 1 + 5);
  CHECK(rig.controls.objects_made == made);
}

TEST_CASE("a family that is not a plain decoder runs its attention alone on the GPU") {
  ModelSpec normed;
  normed.features.gemma = true;
  normed.shape = spec_with(core::LayerKind::kWindow).shape;
  for (ModelSpec spec : {normed, spec_with(core::LayerKind::kConvolution)}) {
    spec.weights = core::WeightType::kF16;
    Rig rig(64, "f16");
    CHECK(error_against_scalar(*seeded_model(spec), rig, 5) < 1e-4);
    CHECK(rig.controls.command_buffers == 2);
  }
}

TEST_CASE("logits have the same bits for any batch") {
  const auto model = seeded_model();
  const auto logits = [&](uint32_t batch) {
    return all_logits(*model, Rig(64, "k3v6", batch).options, prompt_of(37));
  };
  const std::vector<float> singly = logits(1);
  CHECK(same_bits(logits(11), singly));
  CHECK(same_bits(logits(37), singly));  // more rows than are read back at once
}

TEST_CASE("a prefix file is read in place, and shared again when another is attached") {
  const auto model = seeded_model();
  Rig rig(128, "tq4");
  const HostedSession hosted(*model, rig.options);
  // The second takes the first's address, as a file that is mapped again may.
  std::vector<std::byte> file;
  for (const uint32_t length : {70U, 36U}) {
    const std::vector<Token> prompt = prompt_of(length, length);
    const Outcome cold = run_cold(*model, rig.options, prompt, greedy(2));
    const std::vector<std::byte> made = prefix_of(*model, rig.options, prompt);
    check(hosted.pool.attach(std::span<const std::byte>()));
    file.assign(made.begin(), made.end());
    check(hosted.pool.attach(file));
    const int objects = rig.controls.objects_made;
    const uint64_t reused = hosted.stats().reused_tokens;
    CHECK(runs_as(hosted, prompt, cold));
    CHECK(hosted.stats().reused_tokens - reused == length - 1);
    CHECK(rig.controls.objects_made == objects + 1);
  }
}

TEST_CASE("sessions that take turns find their own tiles") {
  const auto model = seeded_model();
  Rig rig(64, "tq4");
  rig.options.sessions = 2;
  const HostedSession hosted(*model, rig.options);
  Session other;
  check(other.open(hosted.pool));
  const std::array<const Session*, 2> sessions = {&hosted.session, &other};
  std::array<Step, 2> steps;
  for (uint32_t i = 0; i < 2; ++i) check(sessions[i]->start(prompt_of(33, i), greedy(3)));
  for (uint32_t i = 0; steps[1].stop == THIMBLE_STOP_NONE; i ^= 1U) {
    check(sessions[i]->step(steps[i]));
  }
  for (uint32_t i = 0; i < 2; ++i) {
    CHECK(steps[i].logits_hash == run_cold(*model, rig.options, prompt_of(33, i)).last.logits_hash);
  }
}

TEST_CASE("a fault of the GPU gives a status, and the session goes on") {
  const auto model = seeded_model();
  const std::vector<Token> prompt = prompt_of(5);
  Rig rig(64, "tq4");
  const Outcome expected = run_cold(*model, rig.options, prompt, greedy(2));
  const HostedSession hosted(*model, rig.options);

  SUBCASE("a command buffer that fails halfway") {
    rig.controls.failures = 1;
    CHECK(try_run(hosted, prompt).status == THIMBLE_DEVICE_FAILED);
  }
  SUBCASE("one that times out, and writes its tiles late") {
    rig.controls.timeouts = 1;
    CHECK(try_run(hosted, prompt_of(9, 7)).status == THIMBLE_DEVICE_FAILED);
  }
  SUBCASE("one that is still running at the next request") {
    rig.controls.timeouts = 1000;
    CHECK(try_run(hosted, prompt_of(9, 7)).status == THIMBLE_DEVICE_FAILED);
    Status status = hosted.session.start(prompt, greedy(2));
    Step step;
    if (status.ok()) status = hosted.session.step(step);
    CHECK(status.status == THIMBLE_DEVICE_FAILED);
    CHECK(rig.controls.command_buffers == 3);
    rig.controls.timeouts = 0;
  }
  SUBCASE("a prefix file that cannot be shared") {
    const std::vector<std::byte> file = prefix_of(*model, rig.options, prompt_of(33, 7));
    check(hosted.pool.attach(file));
    rig.controls.objects_left = 0;
    CHECK(try_run(hosted, prompt_of(33, 7)).status == THIMBLE_DEVICE_FAILED);
    rig.controls.objects_left = -1;
    CHECK(try_run(hosted, prompt_of(33, 7)).ok());
    check(hosted.pool.attach(std::span<const std::byte>()));
  }
  CHECK(runs_as(hosted, prompt, expected));
}

TEST_CASE("any buffer or pipeline may fail to be made, and nothing leaks") {
  const auto model = seeded_model();
  Rig rig(32, "tq4");
  Memory memory;
  const auto reserve = [&] {
    return Status::of(thimble_device_reserve, model->api().get(), &rig.options, &memory);
  };
  check(reserve());
  const int needed = rig.controls.objects_alive;
  for (int left = 0; left < needed; ++left) {
    rig.controls.objects_left = left;
    CHECK(reserve().status == THIMBLE_DEVICE_FAILED);
    CHECK(rig.controls.allocated_bytes == 0);
  }
  rig.controls.objects_left = needed;
  CHECK(reserve().ok());
  rig.device.reset();
  CHECK(rig.controls.objects_alive == 0);
}

TEST_CASE("a wipe leaves nothing of the tokens in the buffers that the kernels worked in") {
  const auto model = seeded_model();
  Rig rig(32, "tq4");
  const HostedSession hosted(*model, rig.options);
  const auto holds_logits = [&](std::span<const float> logits) {
    return std::ranges::any_of(rig.controls.buffers, [&](std::span<const std::byte> buffer) {
      return contains(buffer, std::as_bytes(logits));
    });
  };
  std::vector<float> logits(100);
  Request request;
  request.logits = logits.data();
  request.logits_rows = 1;
  hosted.prefill(prompt_of(1), request);
  CHECK(holds_logits(logits));
  hosted.session.wipe();
  CHECK(!holds_logits(logits));
}

TEST_CASE("logits that are not finite are a status") {
  const auto draft = seeded_draft();
  std::ranges::fill(draft->model.output_norm, 3e38F);
  const auto model = open_bytes(write_model(*draft));
  const Rig rig(32, "tq4");
  CHECK(try_run(HostedSession(*model, rig.options), prompt_of(2)).status == THIMBLE_NON_FINITE);
}

#ifndef __APPLE__
TEST_CASE("on another system, opening Metal says what it needs") {
  std::unique_ptr<core::Accelerator> accelerator;
  const core::DeviceStatus status = core::metal::open(accelerator);
  CHECK(status.fault == core::DeviceFault::kUnavailable);
  CHECK(std::string_view(status.detail).find("Mac") != std::string_view::npos);
}
#endif

}  // namespace thimble::testing
