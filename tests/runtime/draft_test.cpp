// Drafts make a reply take fewer passes, and change nothing else.
#include <doctest/doctest.h>

#include "runtime/session/drafter.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

using Tokens = std::vector<Token>;

// With so small a vocabulary, many guesses are right and many are wrong.
constexpr uint32_t kFewTokens = 3;

Options drafting(uint32_t draft, const char* kv = "auto") {
  Options options = options_for(256, kv);
  options.draft = draft;
  options.checkpoints = 3;
  return options;
}

// All that a caller can see of a step that gives a token.
using Seen = std::tuple<Token, std::string, uint32_t, uint32_t, uint64_t, thimble_stop, size_t>;

struct Steps {
  std::vector<Seen> seen;
  Step last;
};

Steps step_until(const Session& session, uint32_t tokens = UINT32_MAX) {
  Steps steps;
  Step& step = steps.last;
  while (step.stop == THIMBLE_STOP_NONE && step.generated_tokens < tokens) {
    check(session.step(step));
    if (!step.has_token) continue;
    steps.seen.emplace_back(step.token, text_of(step), step.position, step.generated_tokens,
                            step.logits_hash, step.stop, session.tokens().size());
  }
  return steps;
}

template <typename Prompt>
Steps steps_of(const HostedSession& hosted, const Prompt& prompt, const Request& request) {
  check(hosted.session.start(prompt, request));
  return step_until(hosted.session);
}

Request any_sampling(uint32_t tokens, core::Random& random) {
  Request request = greedy(tokens);
  request.temperature = pick(std::array{0.0F, 0.1F, 0.5F}, random);
  request.repetition_penalty = pick(std::array{1.0F, 1.02F}, random);
  request.repetition_window = 5;
  request.seed = random.next();
  return request;
}

}  // namespace

TEST_CASE("every step that gives a token is the same with drafts, and so is the file saved after") {
  core::Random random(1);
  for (ModelSpec spec : every_kind_of_model()) {
    spec.shape.vocabulary = kFewTokens;
    const auto model = seeded_model(spec);
    uint64_t tokens = 0;
    uint64_t passes = 0;
    for (int round = 0; round < (kSanitized ? 2 : 12) * test_scale(); ++round) {
      CAPTURE(round);
      // Some replies end at the context's end, and some follow a prompt of one token repeated.
      const Tokens prompt = random_tokens(round % 4 == 3 ? 230 : 1 + below(70, random), random,
                                          round % 3 == 0 ? 1 : kFewTokens);
      const Request request = any_sampling(30 + below(60, random), random);
      const HostedSession plain(*model, drafting(THIMBLE_NO_DRAFT));
      const HostedSession drafted(*model, drafting(1 + below(THIMBLE_MAX_DRAFT, random)));
      const Steps expected = steps_of(plain, prompt, request);
      const Steps found = steps_of(drafted, prompt, request);
      REQUIRE(found.seen == expected.seen);
      CHECK(expected.last.passes == expected.last.generated_tokens);
      tokens += found.last.generated_tokens;
      passes += found.last.passes;

      std::array<MemoryStorage, 2> files;
      for (const HostedSession* hosted : {&plain, &drafted}) {
        check(hosted->session.pin());
        hosted->pool.wipe();
        files[hosted == &plain ? 0 : 1].save(*hosted);
      }
      CHECK(files[0].content == files[1].content);
    }
    if (!kSanitized) CHECK(10 * passes < 9 * tokens);
  }
}

TEST_CASE("a stop string within a draft ends the reply where it does without, in every family") {
  core::Random random(2);
  const std::string prompt = "one two three one two three one two";
  uint64_t saved_passes = 0;
  for (const std::string family : kArchitectures) {
    CAPTURE(family);
    const HostedSession plain(fixture_model(family), drafting(THIMBLE_NO_DRAFT, "tq4"));
    const HostedSession drafted(fixture_model(family), drafting(7, "tq4"));
    Request request = greedy(60);
    const std::string whole = run(plain.session, prompt, request).text();
    for (int round = 0; round < (kSanitized ? 1 : 4); ++round) {
      // A long piece of a text that repeats comes whole only after some repeats.
      const std::string stop =
          whole.substr(0, whole.size() / 3 + below(whole.size() / 2, random)).substr(0, 400);
      const char* stops = stop.c_str();
      request.stop = &stops;
      request.stop_count = 1;
      if (!plain.session.start(prompt, request).ok()) continue;  // it cut a character in two
      const Steps expected = step_until(plain.session);
      const Steps found = steps_of(drafted, prompt, request);
      CHECK(found.seen == expected.seen);
      CHECK(drafted.session.pin().ok());
      drafted.pool.unpin();
      if (found.last.stop == THIMBLE_STOP_STRING)
        saved_passes += expected.last.passes - found.last.passes;
    }
  }
  CHECK(saved_passes > 0);
}

TEST_CASE("text that a grammar forces is drafted, though the context has none of it") {
  const HostedModel& model = fixture_model("llama");
  const std::array choices = {"1+2=3;4*5@6#7", "9/8<7>6%5&4!0"};
  std::vector<uint32_t> grammar(200);
  size_t words = 0;
  check(grammar_of_choices(choices, grammar, words));
  Request request;
  request.max_tokens = 40;
  request.temperature = 1;
  request.grammar = grammar.data();
  request.grammar_words = words;
  const std::string prompt = "Choose";
  const Steps expected =
      steps_of(HostedSession(model, drafting(THIMBLE_NO_DRAFT)), prompt, request);
  const Steps found = steps_of(HostedSession(model, drafting(7)), prompt, request);
  CHECK(found.seen == expected.seen);
  CHECK(found.last.stop == THIMBLE_STOP_END);
  CHECK(2 * found.last.passes < expected.last.passes);
}

TEST_CASE("a reply can be cut off at any token, and the session goes on as if it had not drafted") {
  core::Random random(3);
  for (ModelSpec spec : every_kind_of_model()) {
    spec.shape.vocabulary = kFewTokens;
    const auto model = seeded_model(spec);
    const Tokens prompt = random_tokens(20, random, kFewTokens);
    for (uint32_t cut = 24; cut < (kSanitized ? 26 : 48); ++cut) {
      const auto go_on = [&](uint32_t draft) {
        const HostedSession hosted(*model, drafting(draft));
        check(hosted.session.start(prompt, greedy(100)));
        step_until(hosted.session, cut);
        check(hosted.session.append(Tokens{1, 2}, greedy(3)));
        return step_until(hosted.session).seen;
      };
      CHECK(go_on(7) == go_on(THIMBLE_NO_DRAFT));
    }
  }
}

TEST_CASE("a drafter stops guessing at text that it keeps getting wrong, and starts again") {
  const core::Model& model = fixture_model("llama").inside();
  const core::Tokenizer no_tokenizer;
  core::Random random(4);
  core::Drafter drafter;
  Tokens text = {10};
  // Returns how many rows it would have added to the passes.
  const auto follow = [&](const Tokens& more) {
    uint32_t rows = 0;
    for (const Token next : more) {
      Tokens room = text;
      room.resize(text.size() + 7);
      rows += drafter.draft(model, no_tokenizer, std::nullopt, room,
                            static_cast<uint32_t>(text.size()));
      drafter.learn(text, next);
      text.push_back(next);
    }
    return rows;
  };
  // With so few different tokens there are many matches, and none means anything.
  Tokens noise = random_tokens(1000, random, 12);
  for (Token& token : noise) token += 10;
  CHECK(follow(noise) < 60);
  CHECK(follow(Tokens(noise.begin(), noise.begin() + 100)) > 500);
}

TEST_CASE("a wrong guess that is not finite does not end the reply") {
  const auto model = seeded_model({.weights = core::WeightType::kF16});
  const Tokens prompt = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const auto reply_to = [&](const HostedSession& hosted, const Tokens& text, uint32_t tokens) {
    return run(hosted.session, text, greedy(tokens));
  };
  // The prompt ends as its start did, and there a token followed that the reply will not have.
  for (Token next = 0; next < 100; ++next) {
    constexpr Token kSpoilt = 99;
    Tokens text = prompt;
    text.insert(text.end(), {next, kSpoilt});
    text.insert(text.end(), prompt.begin(), prompt.end());
    const Outcome expected = reply_to(HostedSession(*model, drafting(THIMBLE_NO_DRAFT)), text, 3);
    if (expected.tokens[0] != next || std::ranges::count(expected.tokens, kSpoilt) > 0) continue;

    const HostedSession hosted(*model, drafting(7));
    hosted.prefill(text);
    check(hosted.session.start(text, greedy(3)));
    step_until(hosted.session, 1);
    // The model has been verified, so only the arithmetic can notice this infinity.
    auto* row = const_cast<std::byte*>(model->inside().embedding.data) +
                kSpoilt / core::kPanelRows * model->inside().embedding.panel_bytes();
    core::store(row + size_t{2} * (kSpoilt % core::kPanelRows), uint16_t{0x7C00});
    CHECK(finish(hosted.session).last.logits_hash == expected.last.logits_hash);
    return;
  }
  FAIL("no prompt leads to the wrong guess");
}

TEST_CASE("the default draft takes little memory, and one that is asked for is planned whole") {
  ModelSpec spec;
  spec.shape.vocabulary = 20000;
  spec.shape.trained_context = 65536;
  const auto model = seeded_model(spec);
  uint64_t last = 0;
  for (const uint32_t context : {64U, 8192U, 65536U}) {
    Options options = options_for(context, "tq8");
    options.max_input_bytes = 64;
    const Plan usual = model->plan(options);
    options.draft = THIMBLE_NO_DRAFT;
    const Plan none = model->plan(options);
    CHECK(none.draft == 0);
    CHECK(usual.arena_bytes - none.arena_bytes <=
          std::max<uint64_t>(1U << 19U, none.arena_bytes * 3 / 100));
    CHECK(usual.draft >= last);
    last = usual.draft;
    options.draft = THIMBLE_MAX_DRAFT;
    CHECK(model->plan(options).draft == THIMBLE_MAX_DRAFT);
    options.draft = THIMBLE_MAX_DRAFT + 1;
    Plan refused;
    CHECK(model->api().plan(options, refused).status == THIMBLE_INVALID_ARGUMENT);
  }
  CHECK(last >= 5);
}

}  // namespace thimble::testing
