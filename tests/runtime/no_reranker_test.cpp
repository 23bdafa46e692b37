// What only an index with no reranker has. index_test.cpp has what it shares with the other kind.
#include <doctest/doctest.h>

#include "runtime/api/encoder_calls.hpp"
#include "runtime/search/words.hpp"
#include "tests/support/encoders.hpp"
#include "tools/index/token_vectors.hpp"

namespace thimble::testing {
namespace {

using Vector = std::vector<float>;

double plain_dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i] * b[i]);
  return sum;
}

Vector stored_row(const core::Matrix& matrix, uint32_t row) {
  Vector values(matrix.columns);
  core::unpack_row(matrix, row, values);
  return values;
}

struct EncodedText {
  EncodedText(const HostedEncoder& encoder, std::string_view text) {
    const auto encode = [&](const core::EncoderTeam& team) -> core::Status {
      core::EncoderPass& pass = team.first();
      pass.start();
      pass.add(text);
      pass.finish();
      std::span<const float> pooled;
      core::Rows rows;
      THIMBLE_TRY(pass.embed(pooled, &rows));
      embedding.assign(pooled.begin(), pooled.end());
      for (uint32_t i = 0; i < rows.count(); ++i)
        tokens.emplace_back(rows[i].begin(), rows[i].end());
      return {};
    };
    const CallArena arena = encoder.arena({});
    check(core::in_arena<core::EncoderTeam>(encoder.inside().file, encoder.inside().encoder,
                                            &arena.options, &arena.memory, encode));
  }

  Vector embedding;
  std::vector<Vector> tokens;
};

double plain_token_match(const core::Index& index, uint32_t passage, const EncodedText& question) {
  const core::Range rows = index.token_vectors_of(passage);
  double sum = 0;
  double all_weight = 0;
  for (const Vector& token : question.tokens) {
    const double weight = plain_dot(token, token);
    double nearest = -1;
    for (uint32_t row = rows.begin; row < rows.end; ++row) {
      const double product = plain_dot(token, stored_row(index.token_vectors, row));
      nearest = std::max(nearest, product / std::sqrt(weight));
    }
    sum += weight * nearest;
    all_weight += weight;
  }
  return sum / all_weight;
}

posix::Mapping fitted_index(uint64_t most_bytes) {
  tools::IndexSettings settings;
  settings.most_bytes = most_bytes;
  return tools::build_index(guide_passages(), fixture_encoder("bert_embedder"), nullptr, settings);
}

}  // namespace

TEST_CASE("with no reranker, a source's score and quote are as the manual says") {
  for (const std::string family : kEncoderFamilies) {
    const HostedEncoder& encoder = fixture_encoder(family + "_embedder");
    const HostedIndex& hosted = guide_index(family + " alone");
    const core::Index& index = hosted.inside();
    for (const std::string_view text : {"when is the gate shut?", "tea or quiz, 77"}) {
      const EncodedText question(encoder, text);
      const std::vector<Token> tokens = encoder.tokenize(encoder.arena({}), text);
      Vector words(index.passages.size());
      core::add_word_scores(index, tokens, 1, words);
      const float doubt = 8 * (core::unknown_share(index, tokens) - 0.375F) *
                          static_cast<float>(index.passages.size()) / 128;
      const Found found = hosted.search(hosted.arena({}), text, "", 0);
      REQUIRE(found.source_count == 3);
      CHECK(found.sources[0].score >= found.sources[1].score);
      CHECK(found.sources[1].score >= found.sources[2].score);
      for (const thimble_source& source : found.sources) {
        std::map<double, std::string_view> quotes;  // by their cosines
        uint32_t row = index.passages[source.passage].first_quote();
        for (const schema::Quote& quote : index.quotes_of(source.passage)) {
          const Vector stored = stored_row(index.quote_embeddings, row++);
          const std::string_view words_of_quote = index.text_of(quote.text());
          CHECK(plain_dot(stored, EncodedText(encoder, words_of_quote).embedding) > 0.97);
          quotes[plain_dot(stored, question.embedding)] = words_of_quote;
        }
        CHECK(view_of(source.quote) == quotes.rbegin()->second);
        const double expected =
            40 * plain_token_match(index, source.passage, question) +
            10 * plain_dot(stored_row(index.embeddings, source.passage), question.embedding) +
            10 * quotes.rbegin()->first + static_cast<double>(4 * words[source.passage] - doubt);
        // The question's rows are rounded to 8 bits.
        CHECK(std::fabs(static_cast<double>(source.score) - expected) < 0.1);
      }
    }
  }
}

TEST_CASE("a question's unknown share runs from none of its words to all of them") {
  const HostedEncoder& encoder = fixture_encoder("bert_embedder");
  const auto share = [&](std::string_view question) {
    return core::unknown_share(guide_index("bert alone").inside(),
                               encoder.tokenize(encoder.arena({}), question));
  };
  CHECK(share("The gate, the otter?") == 0);
  CHECK(share("?") == 0);
  CHECK(share("7") == 1);
  CHECK(share("otter 7") > 0);
  CHECK(share("otter 7") < 1);
}

TEST_CASE("with no reranker, a question and the earlier one share the context") {
  const HostedIndex& index = guide_index("bert alone");
  const auto status_of = [&](uint32_t context, size_t tokens, size_t earlier_tokens) {
    // Each is a token of its own.
    const std::string question(tokens, '?');
    const std::string earlier(earlier_tokens, '?');
    try {
      std::ignore = index.search(index.arena(options_for(context)), question, earlier, 0);
      return thimble_status{THIMBLE_OK};
    } catch (const tools::Failure& failure) {
      return failure.status;
    }
  };
  CHECK(status_of(16, 14, 0) == THIMBLE_OK);
  CHECK(status_of(16, 15, 0) == THIMBLE_INPUT_TOO_LONG);
  CHECK(status_of(16, 4, 10) == THIMBLE_OK);
  CHECK(status_of(16, 5, 10) == THIMBLE_INPUT_TOO_LONG);
  CHECK(status_of(0, 128, 128) == THIMBLE_OK);
  CHECK(status_of(0, 129, 0) == THIMBLE_INPUT_TOO_LONG);
}

TEST_CASE("an index is never larger than it was to fit, down to the size that its refusal names") {
  uint64_t bytes = fitted_index(0).bytes().size();
  int sizes = 0;
  std::string refusal;
  while (refusal.empty()) {
    try {
      const HostedIndex index(fitted_index(bytes - 1), "fitted");
      REQUIRE(index.bytes().size() < bytes);
      bytes = index.bytes().size();
      ++sizes;
      const Passage passage = guide_passages()[3];
      CHECK(index.search(index.arena({}), passage.text, "", 0).sources[0].passage == 3);
    } catch (const tools::Failure& failure) {
      refusal = failure.what();
    }
  }
  CHECK(sizes >= 5);
  const std::string_view lead = "at its smallest it takes ";
  REQUIRE(refusal.find(lead) != std::string::npos);
  const uint64_t least = std::stoull(refusal.substr(refusal.find(lead) + lead.size()));
  CHECK(fitted_index(least).bytes().size() <= least);
  CHECK_THROWS(fitted_index(least - 1));
}

TEST_CASE("tokens that point one way are merged, and one that stands out keeps its own vector") {
  constexpr uint32_t kWidth = 32;
  core::Random random(1);
  for (int round = 0; round < 20; ++round) {
    // The first few are each along an axis of their own, and the rest along those or the first.
    const auto groups = static_cast<uint32_t>(1 + below(20, random));
    const auto count = static_cast<uint32_t>(groups + below(40, random));
    Vector tokens(size_t{count} * kWidth);
    for (float& value : tokens) value = normal(random) / 100;
    for (uint32_t token = 0; token < count; ++token) {
      const size_t axis = token < groups ? token : below(groups, random) / 4;
      tokens[size_t{token} * kWidth + axis] = static_cast<float>(1 + below(9, random));
    }
    Vector merged(size_t{groups} * kWidth, NAN);
    const core::Rows rows = {merged, kWidth};
    tools::merge_tokens({tokens, kWidth}, rows);
    std::set<ptrdiff_t> axes;
    for (uint32_t group = 0; group < groups; ++group) {
      CHECK(plain_dot(rows[group], rows[group]) == doctest::Approx(1));
      CHECK(std::ranges::max(rows[group]) > 0.99F);
      axes.insert(std::ranges::max_element(rows[group]) - rows[group].begin());
    }
    CHECK(axes.size() == groups);
  }
}

TEST_CASE("a product with a heartbeat is cut into bounded parts that cover it") {
  static std::vector<core::Range> parts;
  core::Backend recorder{};
  recorder.kernels.multiply = [](const core::Matrix&, core::Range panels, const core::Activations&,
                                 float*) { parts.push_back(panels); };
  const core::ActivationStrip strip{};
  for (const uint32_t tokens : {1U, 7U, 32U, 4000U}) {
    parts.clear();
    size_t beats = 0;
    const core::Heartbeat heartbeat = {[](void* count) { ++*static_cast<size_t*>(count); }, &beats};
    const core::Matrix matrix = {nullptr, core::WeightType::kQ8, 1530, 384};
    heartbeat.multiply(recorder, matrix, {nullptr, &strip, tokens}, nullptr);
    CHECK(beats == parts.size() + 1);
    uint32_t next = 0;
    for (const core::Range part : parts) {
      CHECK(part.begin == std::exchange(next, part.end));
      CHECK((part.size() == 1 || part.size() * 16 * 384 * tokens <= 1U << 19U));
    }
    CHECK(next == matrix.panels());
  }
}

}  // namespace thimble::testing
