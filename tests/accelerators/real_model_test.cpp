// A real model through each simulator. tests/tools/test_real_model.py runs this program with
// THIMBLE_TEST_MODEL set.
#include <doctest/doctest.h>

#include "tests/accelerators/simulators.hpp"

namespace thimble::testing {
namespace {

constexpr uint32_t kGenerated = 3;

std::string model_path() {
  return tools::environment("THIMBLE_TEST_MODEL").value_or("THIMBLE_TEST_MODEL is not set");
}

std::vector<Token> prose_tokens(const HostedModel& model) {
  return model.tokenize(tools::read_text(fixture_path("prose.txt"), tools::LineEnds::kUnix));
}

// The device reads a prompt and goes on from it greedily. The CPU then reads the same tokens.
void generate_through(const Simulated& simulator, uint32_t prompt_tokens) {
  const HostedModel model(model_path());
  const size_t vocabulary = model.info().vocabulary;
  std::vector<Token> tokens = prose_tokens(model);
  const std::vector<Token> question =
      model.tokenize("\nQ: What is the capital of France?\nA: The capital of France is");
  tokens.resize(std::min<size_t>(tokens.size(), prompt_tokens - question.size()));
  tokens.insert(tokens.end(), question.begin(), question.end());

  const Options options = options_for(prompt_tokens + kGenerated, "auto");
  const HostedSession hosted(model, on_device(device_of(simulator.make), options));
  std::vector<float> rows(hosted.plan.batch * vocabulary);
  Request request = greedy(kGenerated);
  request.logits = rows.data();
  request.logits_rows = hosted.plan.batch;
  check(hosted.session.start(tokens, request));
  const Outcome outcome = finish(hosted.session, request, vocabulary);
  CHECK(std::string(hosted.stats().backend) == simulator.name);
  CHECK_MESSAGE(outcome.text().starts_with(" Paris"), outcome.text());

  tokens.insert(tokens.end(), outcome.tokens.begin(), outcome.tokens.end() - 1);
  const auto exact = all_logits(model, options_for(options.context, "f16"), tokens);
  const double on_cpu = mean_kl(exact, all_logits(model, options, tokens), vocabulary);
  const double simulated = mean_kl(exact, outcome.logits, vocabulary);
  MESSAGE(std::string(simulator.name), ", ", tokens.size(), " positions: mean KL ", simulated,
          ", the CPU's ", on_cpu, ", limit ", kl_limit(on_cpu));
  CHECK(simulated > 0);
  CHECK(simulated <= kl_limit(on_cpu));
}

TEST_CASE("a real model generates through each simulator, about as near to f16 as on the CPU") {
  for (const Simulated& simulator : kSimulators) {
    SUBCASE(simulator.name) {
      generate_through(simulator, 32 * static_cast<uint32_t>(test_scale()) + 36);
    }
  }
}

// It takes minutes. docs/backends.md has its figures.
TEST_CASE("a real model's KL at each width is no worse than the CPU's" * doctest::skip()) {
  const HostedModel model(model_path());
  std::vector<Token> tokens = prose_tokens(model);
  tokens.resize(128);
  const std::vector<float> exact = all_logits(model, options_for(256, "f16"), tokens);
  const auto kl = [&](const Options& options) {
    return mean_kl(exact, all_logits(model, options, tokens), model.info().vocabulary);
  };
  for (const std::string kv : {"tq3", "tq4", "auto", "tq8"}) {
    const Options options = options_for(256, kv.c_str());
    const double on_cpu = kl(options);
    for (const Simulated& simulator : kSimulators) {
      const double simulated = kl(on_device(device_of(simulator.make), options));
      MESSAGE(kv, ", ", std::string(simulator.name), ": ", simulated, ", the CPU's ", on_cpu);
      CHECK(simulated <= kl_limit(on_cpu));
    }
  }
}

}  // namespace
}  // namespace thimble::testing
