// A reply that is saved, and resumed in another pool, is the one that had no break.
#include "runtime/session/saved_reply.hpp"

#include <doctest/doctest.h>

#include "tests/support/runs.hpp"

namespace thimble::testing {
namespace {

std::vector<std::byte> saved_from(const Session& session) {
  size_t size = 0;
  CHECK(session.save_reply({}, size).status == THIMBLE_BUFFER_TOO_SMALL);
  std::vector<std::byte> data(size);
  check(session.save_reply(data, size));
  return data;
}

Options any_pool(core::Random& random) {
  Options options =
      options_for(pick(std::array{160U, 256U}, random), "tq4", pick(std::array{3U, 32U}, random));
  options.draft = pick(std::array{THIMBLE_NO_DRAFT, 7U}, random);
  options.checkpoints = pick(std::array{THIMBLE_NO_CHECKPOINTS, 3U}, random);
  return options;
}

// Moves the reply to a new pool every few steps or, with `by_limit`, at a max_tokens every few
// tokens.
Outcome run_with_breaks(const HostedModel& model, std::span<const Message> chat,
                        const Request& whole, bool by_limit, core::Random& random) {
  Outcome outcome;
  std::vector<std::byte> data;
  // Each pool has to evaluate the prompt again, so the later ones are given longer.
  uint32_t most_steps = 10;
  for (bool is_over = false; !is_over; most_steps += 10) {
    const HostedSession hosted(model, any_pool(random));
    Request request = whole;
    if (by_limit) {
      request.max_tokens =
          std::min(whole.max_tokens, outcome.last.generated_tokens + 1 + below(6, random));
    }
    if (!data.empty()) request.seed = random.next();
    check(data.empty() ? hosted.session.start(chat, request)
                       : hosted.session.resume(data, request));
    Step step;
    for (uint32_t steps = by_limit ? UINT32_MAX : below(most_steps, random);
         steps > 0 && step.stop == THIMBLE_STOP_NONE; --steps) {
      check(hosted.session.step(step));
      outcome.add(step, request, 0);
    }
    is_over = step.stop != THIMBLE_STOP_NONE &&
              (step.stop != THIMBLE_STOP_LENGTH || request.max_tokens == whole.max_tokens);
    data = saved_from(hosted.session);
  }
  // One that has ended stays so.
  const HostedSession hosted(model, any_pool(random));
  check(hosted.session.resume(data, whole));
  const Outcome again = finish(hosted.session);
  CHECK(again.last.stop == outcome.last.stop);
  CHECK((again.tokens.empty() && again.pieces.empty()));
  return outcome;
}

std::string without_marks(std::string text) {
  for (size_t at = 0; (at = text.find("\xEF\xBF\xBD")) != std::string::npos;) text.erase(at, 3);
  return text;
}

constexpr std::string_view kSavedText = "one two three one two three";
constexpr std::array kSavedChat = {
    Message{THIMBLE_ROLE_USER, kSavedText.data(), kSavedText.size()}};

}  // namespace

TEST_CASE("a resumed reply has the tokens, text and totals of an unbroken one") {
  core::Random random(1);
  const std::array texts = {
      "d\xC3\xA9j\xC3\xA0 vu, \xE2\x82\xAC\xE2\x82\xAC and \xF0\x9F\x99\x82 again",
      "\xE6\x97\xA5\xE6\x9C\xAC\xE8\xAA\x9E, or one two three"};
  std::vector<uint32_t> grammar(400);
  size_t words = 0;
  check(grammar_of_choices(texts, grammar, words));
  std::set<thimble_stop> stops_seen;
  for (const std::string family : {"llama", "tinyllama", "qwen3", "lfm2", "gemma4_dense"}) {
    CAPTURE(family);
    const HostedModel& model = fixture_model(family);
    for (int round = 0; round < (kSanitized ? 4 : 12) * test_scale(); ++round) {
      CAPTURE(round);
      Request request;
      request.max_tokens = 50;
      request.seed = random.next();
      request.temperature = pick(std::array{0.0F, 1.0F}, random);
      request.frequency_penalty = pick(std::array{0.0F, 0.2F}, random);
      request.repetition_penalty = 1.1F;
      request.logprobs = true;
      std::array<float, 2> probabilities{};
      std::string stop;
      const char* stops = nullptr;
      if (round % 4 == 1) {
        request.grammar = grammar.data();
        request.grammar_words = words;
      } else if (round % 4 == 2) {
        request.choices = texts.data();
        request.choice_count = texts.size();
        request.choice_probabilities = probabilities.data();
      } else if (round % 4 == 3) {
        // It spans several tokens, so that its start is held back over a break.
        const Outcome free = run_cold(model, options_for(160), kSavedChat, request);
        for (size_t i = free.pieces.size() / 2; i < free.pieces.size() * 3 / 4; ++i)
          stop += free.pieces[i];
        stops = stop.c_str();
        request.stop = &stops;
        request.stop_count = *stops == '\0' ? 0 : 1;
      }
      const Outcome expected = run_cold(model, options_for(160), kSavedChat, request);
      stops_seen.insert(expected.last.stop);
      for (const bool by_limit : {false, true}) {
        request.will_resume = by_limit && expected.last.stop != THIMBLE_STOP_LENGTH ? 1 : 0;
        const Outcome found = run_with_breaks(model, kSavedChat, request, by_limit, random);
        CHECK(found.equals(expected));
        CHECK(found.last.reply_logprob == expected.last.reply_logprob);
        CHECK(found.last.stop == expected.last.stop);
        if (by_limit && request.will_resume == 0) {
          CHECK(without_marks(found.text()) == without_marks(expected.text()));
        } else {
          CHECK(found.text() == expected.text());
        }
      }
    }
  }
  CHECK(stops_seen.size() >= 3);
}

TEST_CASE("text that a limit made a reply give up is not given twice") {
  core::Random random(2);
  const HostedModel& model = fixture_model("llama");
  Request request = greedy(30);
  request.temperature = 1;
  const std::string whole = run_cold(model, options_for(160), kSavedChat, request).text();
  // The whole reply is the start of this stop string, and so is held back.
  const std::string stop = whole.substr(0, whole.find('\0')) + "never";
  const char* stops = stop.c_str();
  request.stop = &stops;
  request.stop_count = 1;
  const Outcome found = run_with_breaks(model, kSavedChat, request, true, random);
  CHECK(without_marks(found.text()) == without_marks(whole));
}

TEST_CASE("a saved reply that is damaged, or is of another model or request, is refused") {
  const HostedSession hosted(fixture_model("llama"), options_for(128));
  const Request request = greedy(8);
  run(hosted.session, kSavedChat, request);
  const std::vector<std::byte> good = saved_from(hosted.session);
  const auto status_of = [&](std::span<const std::byte> data, const Request& with) {
    return hosted.session.resume(data, with).status;
  };
  for (size_t size = 0; size < good.size(); ++size) {
    const thimble_status expected = size < 8 ? THIMBLE_WRONG_FILE : THIMBLE_DAMAGED;
    CHECK(status_of(std::span(good).first(size), request) == expected);
    std::vector<std::byte> flipped = good;
    flip_bit(flipped, 8 * size + size % 8);
    CHECK(status_of(flipped, request) == expected);
  }
  CHECK(saved_from(hosted.session) == good);
  CHECK(HostedSession(fixture_model("qwen2"), options_for(128))
            .session.resume(good, request)
            .status == THIMBLE_MISMATCH);
  CHECK(
      HostedSession(fixture_model("llama"), options_for(8)).session.resume(good, request).status ==
      THIMBLE_CONTEXT_FULL);
  CHECK(status_of(good, greedy(7)) == THIMBLE_INVALID_ARGUMENT);
  Request other = request;
  other.presence_penalty = 1;
  CHECK(status_of(good, other) == THIMBLE_MISMATCH);

  std::vector<std::byte> shifted(1);
  shifted.insert(shifted.end(), good.begin(), good.end());
  CHECK(status_of(std::span(shifted).subspan(1), request) == THIMBLE_OK);
}

// The fixture stands for what users have stored, and so is never made again.
TEST_CASE("a reply that was saved in the format's first version is resumed") {
  const HostedModel model(fixture_path("releases/0.1.0/llama.thimble"));
  const HostedSession hosted(model, options_for(64));
  const char* stop = "never";
  Request request = greedy(6);
  request.temperature = 0.5F;
  request.stop = &stop;
  request.stop_count = 1;
  check(hosted.session.resume(tools::map_file(fixture_path("llama.reply")).bytes(), request));
  CHECK(
      std::ranges::equal(hosted.session.tokens(), std::vector<Token>{5, 6, 7, 239, 17, 460, 279}));
  CHECK(finish(hosted.session).tokens.size() == 2);
}

TEST_CASE("the hash of a request covers its tools") {
  Tool tool = {"light", "Turns it on", "{}", nullptr, 0, false};
  Request request;
  std::set<uint64_t> hashes = {core::request_hash(request)};
  request.tools = &tool;
  request.tool_count = 1;
  hashes.insert(core::request_hash(request));
  for (const char** text : {&tool.name, &tool.description, &tool.parameters}) {
    *text = "other";
    hashes.insert(core::request_hash(request));
  }
  tool.is_disabled = true;
  hashes.insert(core::request_hash(request));
  CHECK(hashes.size() == 6);
}

}  // namespace thimble::testing
