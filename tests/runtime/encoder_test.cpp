// What encoders compute: against transformers, and against themselves under other settings.
#include <doctest/doctest.h>

#include "codecs/checksum.hpp"
#include "tests/support/encoders.hpp"
#include "tools/util/json.hpp"

namespace thimble::testing {
namespace {

using core::WeightType;
using tools::JsonDocument;
using tools::JsonView;

JsonDocument expected_of_encoder(const std::string& name) {
  return JsonDocument::read(fixture_path(name) / "expected.json");
}

std::vector<thimble_text> texts_in(const JsonView& cases) {
  std::vector<thimble_text> texts;
  for (const JsonView& each : cases.items()) texts.push_back(as_text(each["text"].string()));
  return texts;
}

// The embeddings or the scores of the fixture's texts.
std::vector<float> encoder_results(const HostedEncoder& encoder, const Options& options) {
  const JsonDocument expected = expected_of_encoder(encoder.name());
  const CallArena arena = soiled(encoder.arena(options));
  if (encoder.info().dimensions > 0) {
    return encoder.embed(arena, texts_in(expected["embeddings"]));
  }
  return encoder.rerank(arena, expected["question"].string(), texts_in(expected["scores"]));
}

double worst_difference(const HostedEncoder& encoder) {
  const JsonDocument expected = expected_of_encoder(encoder.name());
  std::vector<double> theirs;
  for (const JsonView& each : expected["scores"].items()) theirs.push_back(each["score"].number());
  for (const JsonView& each : expected["embeddings"].items()) {
    for (const JsonView& value : each["values"].items()) theirs.push_back(value.number());
  }
  const std::vector<float> ours = encoder_results(encoder, {});
  REQUIRE(ours.size() == theirs.size());
  double worst = 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    worst = std::max(worst, std::fabs(static_cast<double>(ours[i]) - theirs[i]));
  }
  return worst;
}

}  // namespace

TEST_CASE("an encoder's token ids equal the tokenizers library's") {
  for (const std::string family : kEncoderFamilies) {
    const HostedEncoder& encoder = fixture_encoder(family + "_embedder");
    const CallArena arena = encoder.arena({});
    const JsonDocument expected = expected_of_encoder(encoder.name());
    REQUIRE(expected["texts"].items().size() > 300);
    for (const JsonView& each : expected["texts"].items()) {
      std::vector<Token> ids;
      for (const JsonView& id : each["ids"].items()) ids.push_back(id.count_or(0));
      INFO(family, ": ", std::string(each["text"].string()));
      CHECK(encoder.tokenize(arena, each["text"].string()) == ids);
    }
  }
}

TEST_CASE("the spelling of an encoder's special token stays plain text") {
  for (const std::string family : kEncoderFamilies) {
    const HostedEncoder& encoder = fixture_encoder(family + "_reranker");
    const std::vector<Token> ids = encoder.tokenize(encoder.arena({}), "[CLS] [SEP] <s> </s>");
    CHECK(std::ranges::count(ids, ids.front()) == 1);
    CHECK(std::ranges::count(ids, ids.back()) == 1);
  }
}

TEST_CASE("a run of unknown characters is one token, however long it is") {
  std::string text = "the ";
  for (int i = 0; i < 400; ++i) text += "☃";
  for (const std::string family : kEncoderFamilies) {
    const HostedEncoder& encoder = fixture_encoder(family + "_embedder");
    Options options;
    options.context = 8;
    const CallArena arena = encoder.arena(options);
    CHECK(encoder.tokenize(arena, text + " ☃") == encoder.tokenize(arena, "the ☃ ☃"));
  }
}

TEST_CASE("embeddings and scores are near transformers', also over two segments of attention") {
  for (const std::string family : kEncoderFamilies) {
    CAPTURE(family);
    const HostedEncoder& embedder = fixture_encoder(family + "_embedder");
    const JsonDocument expected = expected_of_encoder(embedder.name());
    const std::string_view longest = expected["embeddings"].items().back()["text"].string();
    CHECK(embedder.tokenize(embedder.arena({}), longest).size() > core::kSegmentTokens);

    CHECK(worst_difference(fixture_encoder(family + "_embedder", WeightType::kF16)) < 1e-3);
    CHECK(worst_difference(fixture_encoder(family + "_reranker", WeightType::kF16)) < 1e-3);
    CHECK(worst_difference(embedder) < 0.03);
    CHECK(worst_difference(fixture_encoder(family + "_reranker")) < 0.03);
  }
}

// An index holds embeddings, and is searched with those of a later version.
TEST_CASE("an encoder has its golden bits on any backend, batch, threads, context and arena") {
  const std::array<std::tuple<const char*, WeightType, uint64_t>, 4> goldens = {
      {{"bert_embedder", WeightType::kQ8, 0x30B322564DB5529D},
       {"bert_reranker", WeightType::kF16, 0x723327732F54509F},
       {"xlmr_embedder", WeightType::kQ4, 0xBFDEF2C90EC1E611},
       {"xlmr_reranker", WeightType::kQ8, 0xFF46B2AEFD136E3D}}};
  const tools::Threads threads(3);
  for (const auto& [name, weights, hash] : goldens) {
    for (const Options& options : equivalent_options(threads)) {
      const std::vector<float> found = encoder_results(fixture_encoder(name, weights), options);
      CHECK(core::checksum(std::as_bytes(std::span(found))) == hash);
    }
  }
}

TEST_CASE("an embedding does not depend on the texts before it") {
  const HostedEncoder& encoder = fixture_encoder("bert_embedder");
  const CallArena arena = encoder.arena({});
  const std::array texts = {as_text("A text that is longer than the next one."), as_text("Tea")};
  const std::vector<float> both = encoder.embed(arena, texts);
  const std::vector<float> alone = encoder.embed(arena, std::span(texts).last(1));
  CHECK(same_bits(std::span(both).last(alone.size()), alone));
  CHECK_FALSE(same_bits(std::span(both).first(alone.size()), alone));
}

}  // namespace thimble::testing
