// The prefix cache with banded tiles, whose recent window cannot be rebuilt from the blocks.
#include <doctest/doctest.h>

#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

struct BandedScene {
  core::Random random{1};
  std::unique_ptr<HostedModel> model = seeded_model(with_bands());
  Options options = options_for(2048, "auto");

  [[nodiscard]] std::vector<Token> after(std::vector<Token> start, size_t more) {
    for (const Token token : random_tokens(more, random)) start.push_back(token);
    return start;
  }

  // How many of the prompt's first `cached` tokens are evaluated again. It checks the answer too.
  [[nodiscard]] size_t repeated(const HostedSession& hosted, std::span<const Token> prompt,
                                size_t cached) const {
    const uint64_t before = hosted.stats().evaluated_tokens;
    const Outcome outcome = run(hosted.session, prompt);
    CHECK(outcome.equals(run_cold(*model, options, prompt)));
    const uint64_t skipped = outcome.last.position - (hosted.stats().evaluated_tokens - before);
    CHECK(skipped == outcome.last.reused_tokens);
    return cached - std::min<size_t>(cached, skipped);
  }
};

// Around the ends of a block and of a stretch between resume points.
constexpr std::array<size_t, 7> kPromptLengths = {20, 95, 511, 512, 513, 543, 1000};

}  // namespace

TEST_CASE("the same prompt again evaluates at most 8 tokens, from RAM and from a file") {
  BandedScene scene;
  for (const size_t length : kPromptLengths) {
    CAPTURE(length);
    const auto prompt = scene.after({}, length);
    const HostedSession hosted(*scene.model, scene.options);
    run(hosted.session, prompt, greedy(100));
    MemoryStorage storage;
    storage.save(hosted);
    check(hosted.pool.attach(std::span<const std::byte>()));
    CHECK(scene.repeated(hosted, prompt, length) <= 8);

    const HostedSession restarted(*scene.model, scene.options);
    check(restarted.pool.attach(storage.content));
    CHECK(scene.repeated(restarted, prompt, length) <= 8);
  }
}

TEST_CASE("a new question about a pinned or a saved document repeats at most 64 tokens") {
  BandedScene scene;
  for (const size_t length : kPromptLengths) {
    CAPTURE(length);
    const auto document = scene.after({}, length);
    const HostedSession pinned(*scene.model, scene.options);
    pinned.prefill(document);
    check(pinned.session.pin());
    const std::vector<std::byte> file = prefix_of(*scene.model, scene.options, document);
    const HostedSession saved(*scene.model, scene.options);
    check(saved.pool.attach(file));
    // A question may cut the document's last words into other tokens.
    for (const size_t recut : {0U, 1U, 0U, 3U}) {
      const auto question =
          scene.after({document.begin(), document.end() - static_cast<ptrdiff_t>(recut)}, 70);
      CHECK(scene.repeated(pinned, question, length) <= 64);
      CHECK(scene.repeated(saved, question, length) <= 64);
    }
  }
}

TEST_CASE("a chat's next turn repeats at most 64 tokens, also if the reply is rendered anew") {
  BandedScene scene;
  const HostedSession hosted(*scene.model, scene.options);
  std::vector<Token> history = scene.after({}, 300);
  for (int turn = 0; turn < 6; ++turn) {
    const Outcome reply = run(hosted.session, history, greedy(90));
    if (turn % 2 == 0) history.insert(history.end(), reply.tokens.begin(), reply.tokens.end());
    const size_t cached = history.size();
    history = scene.after(history, 40);
    CHECK(scene.repeated(hosted, history, cached) <= 64);
  }
}

TEST_CASE("any other hit goes back no further than the last resume point, with no checkpoints") {
  BandedScene scene;
  scene.options.checkpoints = THIMBLE_NO_CHECKPOINTS;
  const auto text = scene.after({}, 1200);
  for (const uint32_t shared : {511U, 512U, 513U, 1023U, 1100U}) {
    const HostedSession hosted(*scene.model, scene.options);
    hosted.prefill(text);
    std::vector<Token> other(text.begin(), text.begin() + shared + 1);
    other.back() = (other.back() + 1) % 100;
    CHECK(scene.repeated(hosted, other, shared) == shared % core::kResumeTokens);
  }
}

TEST_CASE("a short context plans no saved recent window") {
  const BandedScene scene;
  const uint64_t window = uint64_t{2} * 2 * core::TileFormat::widest_bands(64).bytes();
  for (const auto& [context, checkpoints] : {std::pair(511U, 0U), {512, 1}, {1024, 2}, {8192, 3}}) {
    const Plan plan = scene.model->plan(options_for(context, "auto"));
    CHECK(plan.checkpoints == checkpoints);
    CHECK(plan.state_bytes == (1 + checkpoints) * window);
  }
  const auto hybrid = seeded_model(with_bands(spec_with(core::LayerKind::kConvolution)));
  for (const auto& [context, checkpoints] : {std::pair(100U, 1U), {512, 2}, {768, 3}, {8192, 3}}) {
    CHECK(hybrid->plan(options_for(context, "auto")).checkpoints == checkpoints);
  }
}

TEST_CASE("a wipe leaves no recent window but the pinned prefix's") {
  BandedScene scene;
  const HostedSession hosted(*scene.model, scene.options);
  const auto document = scene.after({}, 70);
  hosted.prefill(document);
  check(hosted.session.pin());
  hosted.session.wipe();
  const std::vector<std::byte> pinned(state_memory(hosted).begin(), state_memory(hosted).end());
  for (int visitor = 0; visitor < 3; ++visitor) run(hosted.session, scene.after(document, 50));
  CHECK_FALSE(std::ranges::equal(state_memory(hosted), pinned));
  hosted.session.wipe();
  CHECK(std::ranges::equal(state_memory(hosted), pinned));
  hosted.pool.unpin();
  hosted.session.wipe();
  CHECK(std::ranges::count(state_memory(hosted), std::byte{0}) == std::ssize(pinned));
}

TEST_CASE("a text that starts with one token many times has the same logits however it arrives") {
  BandedScene scene;
  scene.options.context = 400;
  for (const size_t repeats : {2U, 5U, 32U, 300U}) {
    CAPTURE(repeats);
    const auto prompt = scene.after(std::vector<Token>(repeats, 7), 90);
    const Outcome cold = run_cold(*scene.model, scene.options, prompt);
    CHECK(cold.equals(run_cold(*scene.model, options_for(400, "auto", 1), prompt)));
    // The cached rows were written when the opening was shorter, or longer.
    for (const size_t cached : {repeats - 1, repeats + 1}) {
      const HostedSession hosted(*scene.model, scene.options);
      hosted.prefill(std::vector<Token>(cached, 7));
      CHECK(run(hosted.session, prompt).equals(cold));
    }
  }
}

TEST_CASE("no flipped bit in a banded file, block or recent window changes an output") {
  BandedScene scene;
  scene.options.context = 80;
  const auto prefix = scene.after({}, 70);
  const auto prompt = scene.after(prefix, 2);
  const Outcome cold = run_cold(*scene.model, scene.options, prompt, greedy(1));
  std::vector<std::byte> file = prefix_of(*scene.model, scene.options, prefix);
  const PrefixParts parts(file);
  int wrong = 0;
  int unnoticed = 0;
  for (int round = 0; round < (kSanitized ? 100 : 2000); ++round) {
    const HostedSession hosted(*scene.model, scene.options);
    const std::array<std::span<std::byte>, 5> targets = {
        parts.tiles, parts.states, std::span(file).last(2 * sizeof(core::TileBands)),
        kv_memory(hosted), state_memory(hosted)};
    const auto target = static_cast<size_t>(round) % targets.size();
    const bool in_file = target < 3;
    if (!in_file) hosted.prefill(prefix);
    const uint64_t bit = scene.random.next();
    flip_bit(targets[target], bit);
    if (in_file) std::ignore = hosted.pool.attach(file);
    wrong += run(hosted.session, prompt, greedy(1)).equals(cold) ? 0 : 1;
    unnoticed += refused_in_all(hosted.stats()) > 0 ? 0 : 1;
    flip_bit(targets[target], bit);
  }
  CHECK(wrong == 0);
  CHECK(unnoticed == 0);
}

TEST_CASE("a file whose bands are damaged or cut off is called damaged, not of other widths") {
  BandedScene scene;
  scene.options.context = 80;
  std::vector<std::byte> file = prefix_of(*scene.model, scene.options, scene.after({}, 40));
  const HostedSession hosted(*scene.model, scene.options);
  const std::span<std::byte> bands = std::span(file).last(2 * sizeof(core::TileBands));
  for (uint64_t bit = 0; bit < 8 * bands.size(); ++bit) {
    flip_bit(bands, bit);
    CHECK(hosted.pool.attach(file).status == THIMBLE_DAMAGED);
    flip_bit(bands, bit);
  }
  CHECK(hosted.pool.attach(std::span(file).first(file.size() - 1)).status == THIMBLE_DAMAGED);
  CHECK(hosted.stats().refused_blocks[THIMBLE_REFUSAL_OTHER_KV_FORMAT] == 0);
  check(hosted.pool.attach(file));
}

TEST_CASE("a file with other bands is refused, in full and in window layers") {
  const auto model = seeded_model(with_bands(spec_with(core::LayerKind::kWindow)));
  for (const char* plain_layers : {"1=tq4", "0=tq4,2=tq4"}) {
    Options options = options_for(64, "6");
    options.kv_layers = plain_layers;
    const std::vector<std::byte> file = prefix_of(*model, options, std::vector<Token>{1, 2, 3});
    check(HostedSession(*model, options).pool.attach(file));
    options.kv = "5";
    CHECK(HostedSession(*model, options).pool.attach(file).status == THIMBLE_MISMATCH);
  }
}

}  // namespace thimble::testing
