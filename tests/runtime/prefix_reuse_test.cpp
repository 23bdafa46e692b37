// Reuse within the arena.
#include <doctest/doctest.h>

#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

std::vector<Token> joined(std::span<const Token> a, std::span<const Token> b) {
  std::vector<Token> both(a.begin(), a.end());
  both.insert(both.end(), b.begin(), b.end());
  return both;
}

Options with_cache(uint32_t context, uint32_t cache_tokens, uint32_t sessions = 1) {
  Options options = options_for(context);
  options.cache_tokens = cache_tokens;
  options.sessions = sessions;
  return options;
}

}  // namespace

TEST_CASE("for every format and split point, a hit equals a cold run and skips the work") {
  const auto model = seeded_model();
  core::Random random(1);
  const auto prompt = random_tokens(67, random, 99);
  for (const char* kv : {"tq2", "tq3", "tq4", "tq5", "tq6", "tq8", "f16"}) {
    Options options = options_for(70, kv);
    options.kv_layers = "last=k5v3";
    const Outcome cold = run_cold(*model, options, prompt);
    for (uint32_t split = 1; split <= prompt.size(); ++split) {
      // The earlier prompt ends at the split, or goes another way from there.
      auto earlier =
          joined(std::span(prompt).first(split), std::vector<Token>(split % 2 == 0 ? 0 : 3, 99));
      const HostedSession hosted(*model, options);
      hosted.prefill(earlier);
      const std::vector<std::byte> file =
          split % 3 == 0 ? prefix_of(*model, options, earlier) : std::vector<std::byte>();
      if (!file.empty()) hosted.session.wipe();
      check(hosted.pool.attach(file));
      const Outcome hit = run(hosted.session, prompt);
      INFO(std::string(kv) << " at " << split);
      CHECK(hit.equals(cold));
      CHECK(hit.last.reused_tokens == std::min(split, 66U));
      CHECK(hosted.stats().evaluated_tokens ==
            earlier.size() + prompt.size() + 2 - hit.last.reused_tokens);
    }
  }
}

TEST_CASE("any chunking, and any earlier content, writes the same blocks") {
  const auto model = seeded_model();
  core::Random random(2);
  const auto prompt = random_tokens(75, random);
  const auto expected = prefix_of(*model, options_for(128, "k3v5", 256), prompt);
  for (const uint32_t batch : {1U, 7U, 32U}) {
    const HostedSession hosted(*model, options_for(96, "k3v5", batch));
    hosted.prefill(joined(std::span(prompt).first(70), random_tokens(20, random)));
    hosted.prefill(prompt);
    MemoryStorage storage;
    storage.save(hosted);
    CHECK(storage.content == expected);
  }
}

TEST_CASE("when a chat format rewrites history, reuse reaches the point of divergence") {
  const HostedModel& model = fixture_model("qwen3");
  const HostedSession hosted(model, options_for(256));
  std::vector chat = {
      message(THIMBLE_ROLE_USER, "How many keepers lived in the tower on the reef?")};
  Request request = greedy(5);
  request.thinking = THIMBLE_THINKING_OFF;
  run(hosted.session, chat, request);
  const std::vector<Token> before(hosted.session.tokens().begin(), hosted.session.tokens().end());

  chat.insert(chat.end(), {message(THIMBLE_ROLE_ASSISTANT, "<think>\nhm\n</think>\n\nThree."),
                           message(THIMBLE_ROLE_USER, "Why?")});
  const Outcome hit = run(hosted.session, chat, request);
  const auto common = std::ranges::mismatch(before, hosted.session.tokens()).in1 - before.begin();
  CHECK(common > 20);
  CHECK(static_cast<size_t>(common) < before.size() - 5);
  CHECK(hit.last.reused_tokens == common);
  CHECK(hit.equals(run_cold(model, options_for(256), chat, request)));
}

TEST_CASE("sessions share blocks, and one that finds no room can try again") {
  const auto model = seeded_model();
  core::Random random(3);
  const auto document = random_tokens(96, random);
  HostedSession hosted(*model, with_cache(128, 160, 3));
  std::array<Session, 2> others;
  for (Session& other : others) check(other.open(hosted.pool));
  run(hosted.session, joined(document, std::vector<Token>{1}));
  CHECK(run(others[0], joined(document, std::vector<Token>{2})).last.reused_tokens == 96);
  CHECK(hosted.stats().blocks_in_use == 5);

  const auto third = joined(document, std::vector<Token>{3});
  Step step;
  check(others[1].start(third, greedy(3)));
  CHECK(others[1].run(step).status == THIMBLE_CACHE_FULL);
  hosted.session.close();
  CHECK(finish(others[1]).equals(run_cold(*model, options_for(128), third)));
}

TEST_CASE("the least recently used prefix goes first, from its end, and a pinned one stays") {
  const auto model = seeded_model();
  core::Random random(4);
  const HostedSession hosted(*model, with_cache(96, 6 * 32));
  const std::array prompts = {random_tokens(64, random), random_tokens(64, random),
                              random_tokens(64, random)};
  const auto reused = [&](size_t i) { return hosted.prefill(prompts[i]).reused_tokens; };
  reused(0);
  check(hosted.session.pin());
  reused(1);
  reused(2);
  hosted.prefill(random_tokens(1, random));
  CHECK(hosted.stats().evicted_blocks == 1);
  CHECK(reused(1) == 32);
  for (int i = 0; i < 10; ++i) hosted.prefill(random_tokens(96, random));
  CHECK(hosted.stats().blocks_pinned == 2);
  CHECK(reused(0) == 63);
  hosted.pool.unpin();
  for (int i = 0; i < 10; ++i) hosted.prefill(random_tokens(96, random));
  CHECK(reused(0) < 32);
}

TEST_CASE(
    "a bad block is counted, those before it are kept, and then it hits in full and is pinned "
    "again") {
  const auto model = seeded_model();
  core::Random random(5);
  const auto prompt = random_tokens(97, random);
  const HostedSession hosted(*model, options_for(256));
  hosted.prefill(std::span(prompt).first(96));
  check(hosted.session.pin());
  const size_t tile_bytes = kv_memory(hosted).size() / 2 / 8;
  flip_bit(kv_memory(hosted), 8 * (tile_bytes + 100));

  const Outcome hit = run(hosted.session, prompt);
  CHECK(hit.equals(run_cold(*model, options_for(256), prompt)));
  CHECK(hit.last.reused_tokens == 32);
  CHECK(hit.last.refused_blocks == 1);
  CHECK(hit.last.refusal == THIMBLE_REFUSAL_CHECKSUM);
  CHECK(hosted.stats().refused_blocks[THIMBLE_REFUSAL_CHECKSUM] == 1);
  hosted.session.wipe();
  CHECK(run(hosted.session, prompt).last.reused_tokens == 96);
}

TEST_CASE("what was computed from a block that went bad while in use is refused with it") {
  const auto model = seeded_model();
  core::Random random(6);
  const auto prompt = random_tokens(140, random);
  const Outcome cold = run_cold(*model, options_for(160), prompt);
  const HostedSession hosted(*model, with_cache(160, 512, 2));
  Session other;
  check(other.open(hosted.pool));
  Step step;
  check(other.start(prompt, greedy(3)));
  while (step.position < 96) {
    check(other.step(step));
    if (step.position == 32) flip_bit(kv_memory(hosted), 8 * 2 + 7);  // a key's scale
  }
  CHECK(run(hosted.session, std::span(prompt).first(33)).last.refused_blocks == 1);
  CHECK(run(hosted.session, prompt).equals(cold));
  CHECK(finish(other).equals(cold));
}

TEST_CASE(
    "a wipe leaves nothing of a visitor in the arena or a file, and keeps the pinned prefix") {
  const HostedModel& model = fixture_model("qwen2");
  Options options = with_cache(256, 1024, 2);
  const HostedSession hosted(model, options);
  const std::string secret = "QX7391ZULUcanary9";
  const std::string text = "Cafe\xCC\x81 " + secret;
  const std::vector<Token> canary = model.tokenize(' ' + secret);
  const Message system = message(
      THIMBLE_ROLE_SYSTEM, "The lighthouse on the outer reef was the third to be built there.");
  Request prefix;
  prefix.no_reply = true;
  const uint32_t pinned = run(hosted.session, std::array{system}, prefix).last.prompt_tokens;
  check(hosted.session.pin());
  REQUIRE(pinned % core::kBlockTokens != 0);
  const std::vector<std::byte> pinned_kv(kv_memory(hosted).begin(), kv_memory(hosted).end());
  const auto has_canary = [&](std::span<const std::byte> bytes) {
    return contains(bytes, std::as_bytes(std::span(secret))) ||
           contains(bytes, std::as_bytes(std::span(canary).first(5))) ||
           contains(bytes, std::as_bytes(std::span(canary).last(5)));
  };

  const std::array visit = {system, message(THIMBLE_ROLE_USER, text)};
  const char* stop = secret.c_str();
  Request request = greedy(40);
  request.stop = &stop;
  request.stop_count = 1;
  {
    Session earlier;
    check(earlier.open(hosted.pool));
    run(earlier, visit, request);
  }
  run(hosted.session, std::array{system, message(THIMBLE_ROLE_USER, "a"), visit[1]}, request);
  MemoryStorage all;
  MemoryStorage only_pinned;
  all.save(hosted);
  only_pinned.save(hosted, false);
  CHECK(has_canary(all.content));
  CHECK(has_canary(hosted.arena.bytes()));

  hosted.session.wipe();
  CHECK_FALSE(has_canary(hosted.arena.bytes()));
  CHECK_FALSE(has_canary(only_pinned.content));
  CHECK(std::ranges::equal(kv_memory(hosted), pinned_kv));
  check(hosted.pool.attach(std::span<const std::byte>()));
  CHECK(run(hosted.session, visit).last.reused_tokens == pinned);
}

TEST_CASE("every row from logits_from on is handed out, however much of the prompt is cached") {
  const auto model = seeded_model();
  core::Random random(1);
  const auto prompt = random_tokens(70, random);
  const auto cold = all_logits(*model, options_for(96), prompt);
  const HostedSession hosted(*model, options_for(96));
  hosted.prefill(prompt);
  std::vector<float> buffer(size_t{8} * 100);
  for (const uint32_t from : {0U, 1U, 32U, 45U, 69U}) {
    Request request;
    request.logits = buffer.data();
    request.logits_rows = 8;
    request.logits_from = from;
    check(hosted.session.start(prompt, request));
    const Outcome outcome = finish(hosted.session, request, 100);
    CHECK(outcome.last.reused_tokens == from);
    CHECK(std::ranges::equal(outcome.logits, std::span(cold).subspan(size_t{from} * 100)));
  }
}

}  // namespace thimble::testing
