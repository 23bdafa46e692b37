#include <doctest/doctest.h>

#include <numeric>

#include "runtime/forward/work.hpp"
#include "runtime/session/sampler.hpp"
#include "tests/support/runs.hpp"
#include "tests/support/seeded.hpp"

namespace thimble::testing {
namespace {

using Shares = std::array<double, 5>;

// How often each token is drawn, when their probabilities are 0.1, 0.4, 0.05, 0.3 and 0.15.
void check_shares(const core::Sampling& settings, Shares expected,
                  const std::vector<Token>& history = {}, float shift = 0) {
  constexpr int kDraws = 20000;
  alignas(64) std::array<std::byte, 64 + core::kGuardBytes> memory{};
  core::Layout layout(memory.data());
  const core::Sampler sampler(5, layout);
  core::Random random(1);
  Shares found{};
  for (int i = 0; i < kDraws; ++i) {
    std::array logits = {0.1F, 0.4F, 0.05F, 0.3F, 0.15F};
    for (float& logit : logits) logit = std::log(logit) + shift;
    core::Pace pace;
    core::Draw draw;
    found.at(sampler.sample(settings, logits, history, random, pace, draw)) += 1.0 / kDraws;
  }
  const double total = std::accumulate(expected.begin(), expected.end(), 0.0);
  for (size_t token = 0; token < found.size(); ++token) {
    CAPTURE(token);
    CHECK(std::fabs(found[token] - expected[token] / total) <= (expected[token] == 0 ? 0 : 0.012));
  }
}

// Top-k at a temperature of 1, by sorting every token. It sorts none if it drops none.
Token draw_by_sorting(const std::vector<float>& logits, uint32_t top_k, core::Random random) {
  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  if (top_k < tokens.size()) {
    std::ranges::stable_sort(tokens, std::greater(), [&](Token token) { return logits[token]; });
    tokens.resize(top_k);
  }
  const float top = std::ranges::max(logits);
  std::vector<double> totals;
  double total = 0;
  for (const Token token : tokens) {
    total += static_cast<double>(core::exp2((logits[token] - top) * core::kLog2E));
    totals.push_back(total);
  }
  const auto drawn = std::ranges::upper_bound(totals, random.uniform() * total);
  return tokens.at(static_cast<size_t>(drawn - totals.begin()));
}

}  // namespace

TEST_CASE("tokens are drawn in proportion, after each filter") {
  check_shares({}, {0, 1, 0, 0, 0});
  check_shares({.temperature = 1e-9F}, {0, 1, 0, 0, 0});
  check_shares({.temperature = 1}, {10, 40, 5, 30, 15});
  check_shares({.temperature = 0.5F}, {100, 1600, 25, 900, 225});
  check_shares({.temperature = 1, .top_k = 2}, {0, 40, 0, 30, 0});
  check_shares({.temperature = 1, .top_p = 0.75F}, {0, 40, 0, 30, 15});
  check_shares({.temperature = 1, .min_p = 0.2F}, {10, 40, 0, 30, 15});
  // Top-p sees what top-k left: 70 of 85 is more than 0.8.
  check_shares({.temperature = 1, .top_k = 3, .top_p = 0.8F}, {0, 40, 0, 30, 0});
}

TEST_CASE("the repetition penalty applies once to each token seen, whatever its logit's sign") {
  const core::Sampling settings{.temperature = 1, .repetition_penalty = 2};
  check_shares(settings, {10, 16, 5, 30, 15}, {1, 1, 1});
  check_shares(settings, {10, std::sqrt(40.0), 5, 30, 15}, {1, 1}, std::log(100.0F));
}

TEST_CASE("a seed fixes a reply") {
  const auto model = seeded_model();
  const auto reply = [&](uint64_t seed) {
    Request request = greedy(20);
    request.temperature = 1;
    request.seed = seed;
    return run_cold(*model, options_for(32), std::vector<Token>{1}, request).tokens;
  };
  CHECK(reply(5) == reply(5));
  CHECK(reply(5) != reply(6));
}

TEST_CASE("greedy takes the first of the largest logits, wherever it lies") {
  core::Random random(2);
  alignas(64) std::array<std::byte, 4096> memory{};
  for (int round = 0; round < 300; ++round) {
    std::vector<float> logits(1 + below(1000, random));
    for (float& logit : logits) logit = -static_cast<float>(below(400, random));
    core::Layout layout(memory.data());
    const core::Sampler sampler(static_cast<uint32_t>(logits.size()), layout);
    core::Pace pace;
    core::Draw draw;
    CHECK(sampler.sample({}, logits, {}, random, pace, draw) ==
          std::ranges::max_element(logits) - logits.begin());
  }
}

TEST_CASE("top-k draws what a full sort would, in steps that pay for each token that they sort") {
  core::Random random(3);
  alignas(64) std::array<std::byte, 4096> memory{};
  for (int round = 0; round < 300; ++round) {
    CAPTURE(round);
    const uint32_t vocabulary = 1 + below(1000, random);
    const uint32_t top_k = 1 + below(vocabulary + 1, random);
    std::vector<float> logits(vocabulary);
    for (float& logit : logits) logit = static_cast<float>(below(64, random)) / 16;
    core::Layout layout(memory.data());
    const core::Sampler sampler(vocabulary, layout);
    const core::Random start(random.next());
    const uint64_t limit = core::work::kLogit * vocabulary + core::work::kRank;

    core::Pace pace(limit);
    core::Draw draw;
    Token token = 0;
    uint64_t work = 0;
    do {
      pace.begin_step();
      REQUIRE(pace.enters(0));
      core::Random chance = start;
      token = sampler.sample({.temperature = 1, .top_k = top_k}, logits, {}, chance, pace, draw);
      CHECK(pace.spent() <= limit);
      work += pace.spent();
    } while (pace.is_paused());
    CHECK(token == draw_by_sorting(logits, top_k, start));
    if (top_k < vocabulary) CHECK(work >= core::work::kRank * vocabulary);
  }
}

}  // namespace thimble::testing
