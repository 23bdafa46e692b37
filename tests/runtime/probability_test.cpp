// Logprobs, penalties, biases and choices.
#include <doctest/doctest.h>

#include <numeric>

#include "tests/support/runs.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/util/json.hpp"

namespace thimble::testing {
namespace {

double log_of_share(std::span<const float> logits, std::span<const Token> tokens) {
  double total = 0;
  double share = 0;
  for (Token token = 0; token < logits.size(); ++token) {
    const double weight = std::exp(static_cast<double>(logits[token]));
    total += weight;
    if (std::ranges::count(tokens, token) > 0) share += weight;
  }
  return std::log(share / total);
}

struct Scored {
  std::vector<Token> tokens;
  std::vector<float> logprobs;
  std::vector<std::pair<Token, float>> likeliest;
  double total = 0;

  bool operator==(const Scored&) const = default;
};

Scored score_reply(const HostedSession& hosted, std::span<const Token> prompt,
                   const Request& request) {
  Scored scored;
  Step last;
  check(hosted.session.start(prompt, request));
  check(hosted.session.run(last, [&](const Step& step) {
    if (!step.has_token) return;
    scored.tokens.push_back(step.token);
    scored.logprobs.push_back(step.logprob);
    for (const Logprob& top : top_logprobs_of(step))
      scored.likeliest.emplace_back(top.token, top.logprob);
  }));
  scored.total = last.reply_logprob;
  return scored;
}

// It cannot be copied, since its request points into it.
struct Choosing {
  explicit Choosing(std::vector<const char*> given)
      : texts(std::move(given)), probabilities(texts.size()) {
    request.max_tokens = 100;
    request.choices = texts.data();
    request.choice_count = texts.size();
    request.choice_probabilities = probabilities.data();
  }
  Choosing(const Choosing&) = delete;
  Choosing& operator=(const Choosing&) = delete;

  std::vector<const char*> texts;
  std::vector<float> probabilities;
  Request request;
};

// From one plain pass over each whole text, which ends with a choice.
void check_shares_of(const HostedModel& model, const Options& options, size_t prompt_tokens,
                     const std::vector<std::vector<Token>>& wholes, std::span<const float> found) {
  const size_t vocabulary = model.info().vocabulary;
  std::vector<double> scores;
  for (const std::vector<Token>& whole : wholes) {
    const std::vector<float> logits = all_logits(model, options, whole);
    double score = 0;
    for (size_t at = prompt_tokens; at <= whole.size(); ++at) {
      score +=
          log_of_share(std::span(logits).subspan((at - 1) * vocabulary, vocabulary),
                       at < whole.size() ? std::span(&whole[at], 1) : model.inside().end_tokens);
    }
    scores.push_back(std::exp(score));
  }
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (size_t i = 0; i < scores.size(); ++i) {
    const double expected = scores[i] / total;
    CHECK(std::fabs(static_cast<double>(found[i]) - expected) <= 1e-4 * expected + 1e-11);
  }
}

}  // namespace

TEST_CASE("logprobs are those of transformers' logits, whatever steers the reply") {
  for (const std::string family : kArchitectures) {
    CAPTURE(family);
    const HostedModel& model = fixture_model(family);
    const auto expected = tools::JsonDocument::read(fixture_path(family) / "expected.json");
    std::vector<Token> tokens;
    for (const tools::JsonView& id : expected["tokens"].items()) tokens.push_back(id.count_or(0));
    const posix::Mapping file = tools::map_file(fixture_path(family) / "logits.f32");
    const size_t vocabulary = model.info().vocabulary;
    const std::span row(reinterpret_cast<const float*>(file.bytes().data()) + 19 * vocabulary,
                        vocabulary);
    const Bias bias = {tokens[5], 100};
    Request request = greedy(1);
    request.top_logprobs = 5;
    request.temperature = 0.5F;
    request.repetition_penalty = 1.5F;
    request.logit_bias = &bias;
    request.logit_bias_count = 1;
    Scored found = score_reply(HostedSession(model, options_for(64, "f16")),
                               std::span(tokens).first(20), request);
    REQUIRE(found.tokens == std::vector{bias.token});
    REQUIRE(found.likeliest.size() == 5);
    std::vector<float> sorted(row.begin(), row.end());
    std::ranges::sort(sorted, std::greater());
    for (size_t i = 0; i < 5; ++i) CHECK(sorted[i] - row[found.likeliest[i].first] < 0.01F);
    found.likeliest.emplace_back(bias.token, found.logprobs[0]);
    for (const auto& [token, logprob] : found.likeliest) {
      CHECK(std::fabs(static_cast<double>(logprob) - log_of_share(row, {&token, 1})) < 0.01);
    }
  }
}

TEST_CASE("penalties and biases follow OpenAI's formula, and drafts change no logprob") {
  core::Random random(1);
  for (ModelSpec spec : every_kind_of_model()) {
    constexpr size_t kVocabulary = 4;
    spec.shape.vocabulary = kVocabulary;
    const auto model = seeded_model(spec);
    for (const uint32_t top : {0U, 3U, 20U}) {
      std::vector<Token> text = random_tokens(40, random, kVocabulary);
      const Bias bias = {below(kVocabulary, random), normal(random)};
      Request request = greedy(40);
      request.logprobs = true;
      request.top_logprobs = top;
      request.presence_penalty = 0.5F;
      request.frequency_penalty = pick(std::array{-0.01F, 0.3F}, random);
      request.logit_bias = &bias;
      request.logit_bias_count = 1;
      Options options = options_for(128, "auto");
      options.draft = 7;
      const Scored found = score_reply(HostedSession(*model, options), text, request);
      options.draft = THIMBLE_NO_DRAFT;
      CHECK(found == score_reply(HostedSession(*model, options), text, request));
      CHECK(found.likeliest.size() == 40 * std::min<size_t>(top, kVocabulary));
      CHECK(found.total == std::accumulate(found.logprobs.begin(), found.logprobs.end(), 0.0));

      text.insert(text.end(), found.tokens.begin(), found.tokens.end());
      std::vector<float> logits = all_logits(*model, options, text);
      std::array<float, kVocabulary> counts{};
      for (size_t i = 0; i < found.tokens.size(); ++i) {
        const auto row = std::span(logits).subspan((39 + i) * kVocabulary, kVocabulary);
        const double own = log_of_share(row, {&found.tokens[i], 1});
        CHECK(std::fabs(static_cast<double>(found.logprobs[i]) - own) < 1e-5);
        row[bias.token] += bias.bias;
        for (size_t token = 0; token < kVocabulary; ++token) {
          if (counts[token] > 0) row[token] -= 0.5F + counts[token] * request.frequency_penalty;
        }
        REQUIRE(std::ranges::max_element(row) - row.begin() == found.tokens[i]);
        ++counts[found.tokens[i]];
      }
    }
  }
}

TEST_CASE("choices are scored whole, with the same bits in any pool and on a cache hit") {
  core::Random random(2);
  Choosing choosing({" a", " a b", " no, not at all, and never again", " I", " it is"});
  for (const std::string family : kArchitectures) {
    CAPTURE(family);
    const HostedModel& model = fixture_model(family);
    for (const size_t length : {1U, 30U, 33U, 64U}) {
      CAPTURE(length);
      const std::vector<Token> prompt = random_tokens(length, random);
      const Outcome expected = run_cold(model, options_for(128), prompt, choosing.request);
      const std::vector<float> shares = choosing.probabilities;
      std::vector<std::vector<Token>> wholes;
      for (const char* text : choosing.texts) {
        wholes.push_back(prompt);
        for (const Token token : model.tokenize(text)) wholes.back().push_back(token);
      }
      check_shares_of(model, options_for(128), length, wholes, shares);
      CHECK(expected.last.choice == std::ranges::max_element(shares) - shares.begin());
      CHECK(expected.text() == choosing.texts[expected.last.choice]);
      CHECK(expected.last.stop == THIMBLE_STOP_END);

      Options options = options_for(128, "tq4", pick(std::array{1U, 5U, 32U}, random));
      options.checkpoints = pick(std::array{THIMBLE_NO_CHECKPOINTS, 1U, 3U}, random);
      options.draft = pick(std::array{THIMBLE_NO_DRAFT, 3U, 15U}, random);
      const HostedSession hosted(model, options);
      for (int round = 0; round < 2; ++round) {
        CHECK(run(hosted.session, prompt, choosing.request).equals(expected));
        CHECK(same_bits(choosing.probabilities, shares));
      }
    }
  }
}

TEST_CASE("choices are scored alike with a recent window, and beside another session") {
  core::Random random(3);
  for (const std::string family : {"llama", "gemma3", "qwen3_5"}) {
    CAPTURE(family);
    const auto draft = tools::import_hf_model(fixture_path(family), "auto");
    const auto model = calibrated_model(*draft, {});
    for (const size_t length : {20U, 31U, 33U}) {
      const std::vector<Token> prompt = random_tokens(length, random);
      Choosing first({" no, not at all", " a", " it is"});
      Choosing second(first.texts);
      Options options = options_for(128, "3.5");
      options.sessions = 2;
      options.draft = 5;
      options.checkpoints = length == 31 ? THIMBLE_NO_CHECKPOINTS : 2;
      const HostedSession hosted(*model, options);
      Session other;
      check(other.open(hosted.pool));
      check(hosted.session.start(prompt, first.request));
      check(other.start(prompt, second.request));
      for (uint32_t running = 1; running > 0;) {
        check(hosted.pool.step([](auto*, const auto&, const Status& status) { check(status); },
                               running));
      }
      std::vector<std::vector<Token>> wholes;
      for (const char* text : first.texts) {
        wholes.push_back(prompt);
        for (const Token token : model->tokenize(text)) wholes.back().push_back(token);
      }
      check_shares_of(*model, options, length, wholes, first.probabilities);
      CHECK(same_bits(first.probabilities, second.probabilities));
    }
  }
}

TEST_CASE("a space at the prompt's end goes with the choice, and is not shown") {
  for (const std::string family : {"llama", "tinyllama", "gemma3"}) {
    CAPTURE(family);
    const HostedSession hosted(fixture_model(family), options_for(128));
    Choosing spaced({" the", " and"});
    Choosing bare({"the", "and"});
    const Outcome expected = run(hosted.session, std::string("It is"), spaced.request);
    const Outcome found = run(hosted.session, std::string("It is "), bare.request);
    CHECK(found.equals(expected));
    CHECK(same_bits(bare.probabilities, spaced.probabilities));
    CHECK(" " + found.text() == expected.text());
  }
}

TEST_CASE("a chat's choice has the tokens of a past reply, and the caller's own text") {
  for (const std::string family : {"llama", "tinyllama", "tinyllama_metaspace", "qwen2"}) {
    CAPTURE(family);
    const HostedSession hosted(fixture_model(family), options_for(256));
    // Qwen's tokenizer joins the accent to its letter.
    Choosing choosing({"the cafe\xCC\x81 is open"});
    std::vector<Message> chat = {message(THIMBLE_ROLE_USER, "Where?")};
    CHECK(run(hosted.session, chat, choosing.request).text() == choosing.texts[0]);
    const std::vector<Token> found(hosted.session.tokens().begin(), hosted.session.tokens().end());
    chat.push_back(message(THIMBLE_ROLE_ASSISTANT, choosing.texts[0]));
    chat.push_back(chat[0]);
    check(hosted.session.start(chat, greedy(1)));
    CHECK(std::ranges::equal(found, hosted.session.tokens().first(found.size())));
  }
}

TEST_CASE("at a temperature a choice is drawn by its probability") {
  const HostedSession hosted(fixture_model("llama"), options_for(32));
  Choosing choosing({"a", "b", "c"});
  choosing.request.temperature = 1;
  choosing.request.max_tokens = 0;
  constexpr int kDraws = 600;
  std::array<float, 3> drawn{};
  for (int i = 0; i < kDraws; ++i) {
    ++choosing.request.seed;
    drawn.at(run(hosted.session, std::string("x"), choosing.request).last.choice) += 1.0F / kDraws;
  }
  CHECK(std::ranges::max(choosing.probabilities) < 0.93F);
  for (size_t i = 0; i < 3; ++i) CHECK(std::fabs(drawn[i] - choosing.probabilities[i]) < 0.06F);
}

TEST_CASE("a session can go on from its prompt at any step of the scoring") {
  for (const std::string family : {"llama", "lfm2"}) {
    const HostedModel& model = fixture_model(family);
    const Outcome expected = run_cold(model, options_for(64), std::vector<Token>{5, 6, 7, 8});
    Choosing choosing({" no, not at all, and never", " it is not so at all"});
    for (int steps = 1; steps < 7; ++steps) {
      const HostedSession hosted(model, options_for(64, "tq4", 2));
      check(hosted.session.start(std::vector<Token>{5, 6, 7}, choosing.request));
      Step step;
      for (int i = 0; i < steps; ++i) check(hosted.session.step(step));
      check(hosted.session.append(std::vector<Token>{8}, greedy(3)));
      CHECK(finish(hosted.session).equals(expected));
    }
  }
}

TEST_CASE("bad choices, penalties and biases are refused") {
  const HostedSession hosted(fixture_model("llama"), options_for(16));
  const auto status_with = [&](Request request, auto change) {
    change(request);
    return hosted.session.start(std::string("x"), request).status;
  };
  const Choosing good({"a", "b"});
  const auto keep = [](Request&) {};
  CHECK(status_with(good.request, keep) == THIMBLE_OK);
  CHECK(status_with(Choosing({"1+2=3;4*5@6#7/8<9>0"}).request, keep) == THIMBLE_CONTEXT_FULL);
  CHECK(status_with(Choosing({"a", ""}).request, keep) == THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with(good.request, [](Request& r) { r.choice_probabilities = nullptr; }) ==
        THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({}, [](Request& r) { r.top_logprobs = 21; }) == THIMBLE_INVALID_ARGUMENT);
  CHECK(status_with({}, [](Request& r) { r.presence_penalty = NAN; }) == THIMBLE_INVALID_ARGUMENT);
  for (const Bias bias : {Bias{1000000, 1}, Bias{1, 101}}) {
    CHECK(status_with({}, [&](Request& r) {
            r.logit_bias = &bias;
            r.logit_bias_count = 1;
          }) == THIMBLE_INVALID_ARGUMENT);
  }
}

}  // namespace thimble::testing
