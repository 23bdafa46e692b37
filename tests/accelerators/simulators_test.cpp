// What every device has to do, over the simulators.
#include "tests/accelerators/simulators.hpp"

#include <doctest/doctest.h>

#include <sstream>

#include "tests/support/storage.hpp"
#include "tools/selftest/self_test.hpp"

namespace thimble::testing {
namespace {

constexpr std::array<uint8_t, 7> kWidths = {2, 3, 4, 5, 6, 8, 16};
constexpr std::array<uint32_t, 3> kHeadSizes = {64, 128, 256};
constexpr std::array<uint32_t, 9> kGroups = {1, 2, 3, 4, 5, 6, 7, 8, 16};

// Each width meets each head size, as keys and as values. The rest is drawn, or goes round.
std::vector<tools::AttentionCase> attention_cases(bool with_f16) {
  const size_t widths = kWidths.size() - (with_f16 ? 0 : 1);
  const size_t round = widths * kHeadSizes.size();
  constexpr std::array<uint32_t, 11> kLengths = {1, 2, 31, 32, 33, 64, 95, 130, 255, 257, 530};
  core::Random random(1);
  std::vector<tools::AttentionCase> cases;
  for (size_t i = 0; i < round * static_cast<size_t>(test_scale()); ++i) {
    tools::AttentionCase& c = cases.emplace_back();
    c.head_size = kHeadSizes[i / widths % 3];
    c.widths = {kWidths[i % widths], kWidths[(i + i / widths + i / round) % widths]};
    c.group = kGroups[i % kGroups.size()];
    c.kv_heads = 1 + below(c.group > 4 ? 1 : 3, random);
    c.length = i < round ? kLengths[i % kLengths.size()] : 1 + below(700, random);
    c.batch = 1 + below(c.group > 4 ? 8 : 40, random);
    c.reused = i % 3 == 0 ? 0 : below(c.length, random);
  }
  // Every other case is run with bands as well.
  for (size_t i = 0, plain = cases.size(); i < plain; i += 2) {
    tools::AttentionCase banded = cases[i];
    banded.widths = core::kBandedWidths;
    cases.push_back(banded);
  }
  return cases;
}

TEST_CASE("attention is within tolerance of scalar at each width, head size, group and length" *
          doctest::skip(is_quick_run())) {
  for (const Simulated& simulator : kSimulators) {
    const std::vector<tools::AttentionCase> cases = attention_cases(simulator.takes_f16);
    REQUIRE(std::ranges::count_if(cases, [](const auto& c) { return c.reused > 32; }) >= 3);
    const auto device = simulator.make();
    tools::Comparison worst;
    for (const tools::AttentionCase& c : cases) {
      INFO(std::string(simulator.name), ": ", c.name());
      tools::Comparison found;
      check(compare_with_scalar(*device, c, found));
      CHECK(found.encoding <= tools::kEncodingTolerance);
      CHECK(found.outputs.overall <= tools::kAttentionTolerance.overall);
      CHECK(found.outputs.worst_row <= tools::kAttentionTolerance.worst_row);
      worst = {std::max(worst.encoding, found.encoding),
               {std::max(worst.outputs.overall, found.outputs.overall),
                std::max(worst.outputs.worst_row, found.outputs.worst_row)}};
    }
    MESSAGE(std::string(simulator.name), ", the worst of ", cases.size(),
            " cases: ", worst.outputs.overall, ", row ", worst.outputs.worst_row, ", encoding ",
            worst.encoding);
  }
}

TEST_CASE("a simulator passes the self-test, under its own name") {
  for (const Simulated& simulator : kSimulators) {
    tools::SelfTest test;
    test.add(*device_of(simulator.make));
    std::ostringstream report;
    CHECK_NOTHROW_MESSAGE(test.finish(std::nullopt, report), report.str());
    CHECK(report.str().find(std::string("\n") + simulator.name + " (") != std::string::npos);
    MESSAGE(report.str());
  }
}

TEST_CASE("every family's logits on a device are about as near to f16 as the CPU's are") {
  core::Random random(2);
  const auto tokens = random_tokens(45, random);
  for (const char* architecture : kArchitectures) {
    const HostedModel& model = fixture_model(architecture);
    const auto exact = all_logits(model, options_for(64, "f16"), tokens);
    const auto kl = [&](const Options& options) {
      return mean_kl(exact, all_logits(model, options, tokens), model.info().vocabulary);
    };
    const Options options = options_for(64, "k5v4");
    for (const Simulated& simulator : kSimulators) {
      INFO(std::string(simulator.name), ": ", std::string(architecture));
      CHECK(kl(on_device(device_of(simulator.make), options)) <= kl_limit(kl(options)));
    }
  }
}

TEST_CASE("a device reuses its own prefix file, and neither it nor the CPU takes another's") {
  core::Random random(3);
  const auto prompt = random_tokens(70, random);
  for (const ModelSpec& spec : {ModelSpec{}, spec_with(core::LayerKind::kWindow), with_bands()}) {
    const auto model = seeded_model(spec);
    std::vector<std::unique_ptr<posix::Device>> devices(1);  // the first is the CPU
    for (const Simulated& simulator : kSimulators) devices.push_back(device_of(simulator.make));
    std::vector<std::vector<std::byte>> files;
    files.reserve(devices.size());
    for (const auto& device : devices) {
      files.push_back(prefix_of(*model, on_device(device, options_for(96, "auto")),
                                std::span(prompt).first(66)));
    }
    for (size_t user = 0; user < devices.size(); ++user) {
      const HostedSession hosted(*model, on_device(devices[user], options_for(96, "auto")));
      const std::string name = hosted.stats().backend;
      CAPTURE(name);
      CHECK(name.ends_with("-simulator") == (user > 0));
      for (size_t maker = 0; maker < files.size(); ++maker) {
        if (maker != user) CHECK(hosted.pool.attach(files[maker]).status == THIMBLE_MISMATCH);
      }
      CHECK(hosted.stats().refused_blocks[THIMBLE_REFUSAL_OTHER_ARITHMETIC] >=
            3 * kSimulators.size());
      const Outcome cold = run(hosted.session, prompt);
      CHECK(cold.last.reused_tokens == 0);

      hosted.session.wipe();
      check(hosted.pool.attach(files[user]));
      const Outcome warm = run(hosted.session, prompt);
      CHECK(warm.last.reused_tokens == 66);
      CHECK(warm.equals(cold));
    }
  }
}

TEST_CASE(
    "on a device too, sessions that share passes or take tokens back give a cold run's bits") {
  // Of a hybrid, Metal runs only the full attention.
  const ModelSpec hybrid = spec_with(core::LayerKind::kDelta);
  for (const ModelSpec& spec : {ModelSpec(), hybrid, with_bands(), with_bands(hybrid)}) {
    const auto model = seeded_model(spec);
    for (const Simulated& simulator : kSimulators) {
      CAPTURE(std::string(simulator.name));
      const auto device = device_of(simulator.make);
      Options options = on_device(device, options_for(64, "auto"));
      options.sessions = 2;
      options.checkpoints = 5;
      const HostedSession hosted(*model, options);
      Session other;
      check(other.open(hosted.pool));
      core::Random random(5);
      const auto first = random_tokens(20, random);
      const auto second = random_tokens(35, random);

      hosted.prefill(std::span(first).first(19));
      check(propose(hosted.session, random_tokens(15, random), Request()));
      finish(hosted.session);
      check(accept(hosted.session, 0));
      check(hosted.session.append(std::span(first).last(1), greedy(3)));
      check(other.start(second, greedy(3)));
      for (uint32_t running = 2; running > 0;) {
        const auto report = [](thimble_session*, const thimble_step&, const Status& status) {
          check(status);
        };
        check(hosted.pool.step(report, running));
      }
      CHECK(finish(hosted.session).last.logits_hash ==
            run_cold(*model, options, first).last.logits_hash);
      CHECK(finish(other).last.logits_hash == run_cold(*model, options, second).last.logits_hash);
    }
  }
}

TEST_CASE("with bands, a device is as near to f16 as the CPU is, also past a resume point" *
          doctest::skip(is_quick_run())) {
  const auto model = seeded_model(with_bands());
  core::Random random(6);
  const auto tokens = random_tokens(core::kResumeTokens + 70, random);
  const auto exact = all_logits(*model, options_for(600, "f16"), tokens);
  const auto kl = [&](const Options& options) {
    return mean_kl(exact, all_logits(*model, options, tokens), model->info().vocabulary);
  };
  const Options options = options_for(600, "auto", 50);
  for (const Simulated& simulator : kSimulators) {
    CAPTURE(std::string(simulator.name));
    CHECK(kl(on_device(device_of(simulator.make), options)) <= kl_limit(kl(options)));
  }
}

TEST_CASE("a device refuses a model whose full-attention layers differ in their KV heads") {
  const auto device = device_of(kSimulators[0].make);
  Plan plan;
  CHECK(seeded_model(mixed_spec())->api().plan(on_device(device, options_for(64)), plan).status ==
        THIMBLE_UNSUPPORTED);
}

TEST_CASE("a device sees blocks that are evicted, copied and written again") {
  const auto model = seeded_model();
  for (const Simulated& simulator : kSimulators) {
    CAPTURE(std::string(simulator.name));
    const auto device = device_of(simulator.make);
    Options options = on_device(device, options_for(96, "k4v3"));
    options.cache_tokens = 4 * 32;
    const HostedSession hosted(*model, options);
    core::Random random(4);
    std::vector<Token> prompt;
    for (int turn = 0; turn < 5 * test_scale(); ++turn) {
      prompt.resize(below(std::min<size_t>(prompt.size() + 1, 80), random));
      const auto more = random_tokens(1 + below(90 - prompt.size(), random), random);
      prompt.insert(prompt.end(), more.begin(), more.end());
      CHECK(run(hosted.session, prompt).equals(run_cold(*model, options, prompt)));
    }
    CHECK(hosted.stats().reused_tokens > 0);
    CHECK(hosted.stats().evicted_blocks > 0);
  }
}

}  // namespace
}  // namespace thimble::testing
