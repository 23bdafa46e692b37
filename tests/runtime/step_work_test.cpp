// Steps with a limit on their work. simulation_test.cpp also mixes them with all else that can
// happen to a pool.
#include <doctest/doctest.h>

#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

Options with_least_work(const HostedModel& model, Options options, size_t times = 1) {
  options.step_work = times * least_step_work(model, options);
  return options;
}

struct Paced {
  Outcome outcome;
  uint64_t steps = 0;
  uint64_t work = 0;
  uint64_t most_work = 0;  // in one step

  // False once the request has ended.
  bool step(const Session& session) {
    if (outcome.last.stop != THIMBLE_STOP_NONE) return false;
    Step made;
    check(session.step(made));
    outcome.add(made, {}, 0);
    ++steps;
    work += made.work;
    most_work = std::max(most_work, made.work);
    return true;
  }
};

Paced run_paced(const Session& session, const std::vector<Token>& prompt, const Request& request) {
  check(session.start(prompt, request));
  Paced paced;
  while (paced.step(session)) {
  }
  return paced;
}

// Leaves the session in the middle of its first pass.
void pause_pass(const Session& session, const std::vector<Token>& prompt, Paced& paced) {
  check(session.start(prompt, greedy(4)));
  for (int i = 0; i < 4; ++i) paced.step(session);
  REQUIRE(paced.outcome.last.position == 0);
}

}  // namespace

TEST_CASE("no step passes its limit, and the logits are the same, in every kind of model") {
  core::Random random(1);
  std::vector<ModelSpec> specs = every_kind_of_model();
  core::Shape& small_heads = specs.emplace_back(with_bands()).shape;
  small_heads.heads = 8;
  small_heads.sizes = core::in_every_layer({4, 8, 43});
  for (const ModelSpec& spec : specs) {
    const auto model = seeded_model(spec);
    const bool has_bands = model->inside().has_bands(core::LayerKind::kAttention);
    const Options whole = options_for(300, has_bands ? "auto" : "tq4");
    // Past one segment, a single token attends in another way.
    const auto prompt = random_tokens(core::kSegmentTokens + 3, random);
    const Outcome expected = run_cold(*model, whole, prompt, greedy(6));
    for (const size_t times : {size_t{1}, size_t{2} + below(30, random)}) {
      const Options options = with_least_work(*model, whole, times);
      const HostedSession hosted(*model, options);
      const Paced paced = run_paced(hosted.session, prompt, greedy(6));
      CHECK(paced.outcome.equals(expected));
      CHECK(paced.most_work <= options.step_work);
      CHECK(paced.most_work > options.step_work / 2);
      CHECK(hosted.plan.step_work == options.step_work);
      if (times == 1) CHECK(hosted.plan.step_work < hosted.plan.token_work);
    }
  }
}

TEST_CASE("so it is in each family, with threads too") {
  core::Random random(2);
  for (const char* name : kArchitectures) {
    CAPTURE(name);
    const HostedModel& model = fixture_model(name);
    const auto prompt = random_tokens(40, random);
    const tools::Threads threads(3);
    Options options = threads.options();
    options.context = 64;
    const Outcome expected = run_cold(model, options, prompt);
    options = with_least_work(model, options, 2);
    const Paced paced = run_paced(HostedSession(model, options).session, prompt, greedy(3));
    CHECK(paced.outcome.equals(expected));
    CHECK(paced.most_work <= options.step_work);
  }
}

TEST_CASE("the plan's work of a token is close to what its steps count") {
  core::Random random(3);
  for (const ModelSpec& spec : every_kind_of_model()) {
    const auto model = seeded_model(spec);
    const HostedSession hosted(*model, with_least_work(*model, options_for(128), 4));
    Request request = greedy(1);
    request.no_reuse = true;
    const auto prompt = random_tokens(127, random);
    const uint64_t one = run_paced(hosted.session, prompt, request).work;
    request.max_tokens = 2;
    const uint64_t token = run_paced(hosted.session, prompt, request).work - one;
    CHECK(token <= hosted.plan.token_work * 21 / 20);
    CHECK(token >= hosted.plan.token_work * 3 / 4);
  }
}

TEST_CASE("sampling, grammars, choices and probabilities give the same in pieces") {
  const HostedModel& model = fixture_model("qwen2");
  const std::array<const char*, 3> choices = {"the cat", "a dog sat", "no"};
  std::array<uint32_t, 256> table{};
  size_t words = 0;
  REQUIRE(thimble_grammar_choices(choices.data(), choices.size(), table.data(), table.size(),
                                  &words, nullptr) == THIMBLE_OK);
  const HostedSession whole(model, options_for(64));
  const HostedSession cut(model, with_least_work(model, options_for(64)));
  core::Random random(4);
  for (int round = 0; round < 24 * test_scale(); ++round) {
    CAPTURE(round);
    Request request = greedy(8);
    request.seed = random.next();
    request.temperature = pick(std::array{0.0F, 0.7F, 50.0F}, random);
    request.top_k = pick(std::array{0U, 1U, 40U, 250U}, random);
    request.top_p = pick(std::array{0.0F, 0.5F, 0.999F}, random);
    request.min_p = pick(std::array{0.0F, 0.1F}, random);
    request.repetition_penalty = pick(std::array{0.0F, 1.3F}, random);
    request.frequency_penalty = pick(std::array{0.0F, 0.5F}, random);
    request.logprobs = true;
    std::array<float, 3> probabilities{};
    if (round % 3 == 1) {
      request.ignore_end = false;
      request.grammar = table.data();
      request.grammar_words = words;
    } else if (round % 3 == 2) {
      request.ignore_end = false;
      request.choices = choices.data();
      request.choice_count = choices.size();
      request.choice_probabilities = probabilities.data();
    }
    const auto prompt = random_tokens(1 + below(9, random), random);
    const Outcome expected = run(whole.session, prompt, request);
    const auto expected_probabilities = std::exchange(probabilities, {});
    const Paced paced = run_paced(cut.session, prompt, request);
    CHECK(paced.outcome.equals(expected));
    CHECK(paced.outcome.last.reply_logprob == expected.last.reply_logprob);
    CHECK(probabilities == expected_probabilities);
    CHECK(paced.most_work <= cut.plan.step_work);
  }
}

TEST_CASE("a limit below the smallest step is refused, with that step's work") {
  const auto model = seeded_model({});
  Options options = options_for(64);
  options.step_work = least_step_work(*model, options) - 1;
  Plan plan;
  const Status status = model->api().plan(options, plan);
  CHECK(status.status == THIMBLE_INVALID_ARGUMENT);
  CHECK(status.needed == options.step_work + 1);
}

TEST_CASE("sessions that step in any order all end, and evaluate no token twice") {
  const auto model = seeded_model(mixed_spec());
  Options options = options_for(64);
  options.sessions = 2;
  const HostedSession hosted(*model, with_least_work(*model, options));
  Session other;
  check(other.open(hosted.pool));
  const std::array<const Session*, 2> sessions = {&hosted.session, &other};
  core::Random random(5);
  for (const int in_a_row : {1, 2, 7}) {
    const std::array prompts = {random_tokens(9, random), random_tokens(12, random)};
    const uint64_t before = hosted.stats().evaluated_tokens;
    std::array<Paced, 2> paced;
    for (const size_t i : {0U, 1U}) check(sessions[i]->start(prompts[i], greedy(5)));
    for (bool is_running = true; is_running;) {
      is_running = false;
      for (const size_t i : {0U, 1U}) {
        for (int n = 0; n < in_a_row; ++n) is_running |= paced[i].step(*sessions[i]);
      }
      REQUIRE(paced[0].steps < 100000);
    }
    CHECK(hosted.stats().evaluated_tokens - before == 9 + 12 + 2 * 4);
    for (const size_t i : {0U, 1U}) {
      CHECK(paced[i].outcome.equals(run_cold(*model, options, prompts[i], greedy(5))));
    }
  }
}

TEST_CASE("a pool's steps give its sessions their tokens in turn") {
  const auto model = seeded_model({});
  Options options = options_for(64);
  options.sessions = 2;
  const HostedSession hosted(*model, with_least_work(*model, options));
  Session other;
  check(other.open(hosted.pool));
  check(hosted.session.start(std::vector<Token>{1}, greedy(6)));
  check(other.start(std::vector<Token>{2}, greedy(6)));
  std::vector<thimble_session*> served;
  const auto report = [&](thimble_session* session, const thimble_step& step, const Status&) {
    if (step.has_token) served.push_back(session);
  };
  for (uint32_t running = 2; running > 0;) check(hosted.pool.step(report, running));
  CHECK(served.size() == 12);
  CHECK(std::ranges::adjacent_find(served) == served.end());
}

TEST_CASE("a paused pass survives a wipe, a tokenizer and another session that is left waiting") {
  const HostedModel& model = fixture_model("qwen3_5");
  core::Random random(6);
  const auto prompt = random_tokens(20, random);
  const Outcome expected = run_cold(model, options_for(64), prompt, greedy(4));
  const std::string text(500, 'a');
  for (const uint32_t sessions : {1U, 2U}) {
    for (const bool wipes : {false, true}) {
      Options options = options_for(64);
      options.sessions = sessions;
      const HostedSession hosted(model, with_least_work(model, options));
      Paced paced;
      pause_pass(hosted.session, prompt, paced);
      if (wipes) {
        thimble_pool_wipe(hosted.pool.get());
      } else {
        std::array<Token, 500> tokens{};
        size_t count = 0;
        REQUIRE(thimble_tokenize(hosted.pool.get(), text.data(), text.size(), tokens.data(),
                                 tokens.size(), &count, nullptr) == THIMBLE_OK);
      }
      if (Session other; sessions == 2) {
        check(other.open(hosted.pool));
        CHECK(run(other, "Hello").equals(run_cold(model, options_for(64), "Hello")));
      }
      while (paced.step(hosted.session)) {
      }
      CHECK(paced.outcome.equals(expected));
    }
  }
}

}  // namespace thimble::testing
