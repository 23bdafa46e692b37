#include <doctest/doctest.h>

#include "runtime/kv/kv_quality.hpp"
#include "runtime/kv/kv_setting.hpp"
#include "tests/support/runs.hpp"
#include "tools/eval/kl.hpp"
#include "tools/eval/needle.hpp"
#include "tools/import/hf_model.hpp"

namespace thimble::testing {
namespace {

// Queries and keys as Qwen2.5 has them in its first layer: a huge bias in the slowest RoPE pairs,
// where it adds nearly the same to every score.
std::unique_ptr<tools::Draft> biased_draft(float bias = 300) {
  ModelSpec spec;
  spec.features.qkv_bias = true;
  spec.rope_base = 1e6;
  auto draft = seeded_draft(spec);
  for (const auto& layer : draft->model.layers) {
    for (schema::ConditioningT* side : {layer->keys.get(), layer->values.get()}) {
      side->mean.assign(64, 0);
      side->first.assign(64, 0);
      side->gain.assign(64, 1);
    }
  }
  for (const size_t channel : {30U, 31U, 62U, 63U})
    draft->model.layers[0]->key_bias[channel] = bias;
  return draft;
}

double kl_of(const HostedModel& model, const char* kv, size_t length = 256) {
  core::Random random(9);
  const std::array chunks = {random_tokens(length, random)};
  return tools::measure_kl(model, Options(), std::array{tools::KvSetting{kv, ""}}, chunks)[0]
      .kl_mean;
}

tools::PackOptions f16_weights() {
  tools::PackOptions options;
  options.weights = tools::WeightSetting::parse("f16");
  return options;
}

}  // namespace

TEST_CASE("a key bias of norm 600 leaves attention close to f16's, far past the calibration") {
  tools::PackOptions options = f16_weights();
  const auto conditioned = calibrated_model(*biased_draft(), options);
  const auto unbiased = calibrated_model(*biased_draft(0), options);
  options.remedies = tools::Remedies::kNone;
  const auto plain = calibrated_model(*biased_draft(), options);
  for (const size_t length : {256U, 1024U}) {
    CHECK(kl_of(*conditioned, "tq4", length) < 1.3 * kl_of(*unbiased, "tq4", length));
  }
  CHECK(kl_of(*plain, "tq4") > 10 * kl_of(*unbiased, "tq4"));
  CHECK(plain->plan(options_for(32, "tq5")).kv_warning[0] != '\0');
  CHECK(conditioned->plan(options_for(32, "tq5")).kv_warning[0] == '\0');
}

TEST_CASE("channel gains undo outlier channels of keys") {
  const auto outlier_draft = [] {
    ModelSpec spec;
    spec.features.head_norms = true;
    auto draft = seeded_draft(spec);
    for (const size_t channel : {3U, 35U}) {
      draft->model.layers[0]->key_norm[channel] *= 60;
      draft->model.layers[0]->query_norm[channel] /= 60;
    }
    return draft;
  };
  tools::PackOptions options = f16_weights();
  const double scaled = kl_of(*calibrated_model(*outlier_draft(), options), "k4v16");
  options.remedies = tools::Remedies::kFirstToken;
  CHECK(scaled < 0.1 * kl_of(*calibrated_model(*outlier_draft(), options), "k4v16"));
}

TEST_CASE("a budget gives its bits to the sensitive side") {
  ModelSpec spec;
  spec.features.head_norms = true;
  const auto draft = seeded_draft(spec);
  for (float& weight : draft->model.layers[1]->query_norm)
    weight *= 0.05F;  // so its keys hardly matter
  const auto model = calibrated_model(*draft, f16_weights());
  core::KvWidths widths;
  check(core::parse_kv_setting(model->inside(), "4.25", "", widths));
  const auto key_bits = [&](uint32_t layer) {
    return widths.tile(model->inside().layer(layer), 0).bands.key.total() / 4.0;
  };
  CHECK(key_bits(1) + 2 <= key_bits(0));
  CHECK(kl_of(*model, "4.25", 1024) < 0.7 * kl_of(*model, "tq4", 1024));
}

TEST_CASE("a BOS is its position's centre, so even the narrowest width leaves it whole") {
  const auto model =
      calibrated_model(*tools::import_hf_model(fixture_path("gemma3")), f16_weights());
  const std::vector<Token> bos = {model->inside().vocabulary.bos};
  const std::vector<float> exact = all_logits(*model, options_for(32, "f16"), bos);
  const std::vector<float> narrow = all_logits(*model, options_for(32, "tq2"), bos);
  CHECK(tools::compare_logits(exact, narrow, 0).kl < 1e-4);
}

TEST_CASE("a huge channel of the stream that the next norm ignores hides no harm") {
  const auto sensitivity_with = [](float channel_size) {
    const auto draft = tools::import_hf_model(fixture_path("gemma3"));
    draft->model.layers[0]->output_norm[0] = channel_size;
    draft->model.layers[0]->ffn_norm[0] = 0;
    return calibrated_model(*draft, f16_weights())->inside().layer(0).values.sensitivity;
  };
  CHECK(sensitivity_with(1000) / sensitivity_with(1) == doctest::Approx(1).epsilon(0.01));
}

TEST_CASE("auto is safe on other text with Qwen's key offsets, and a harder model gets more bits" *
          doctest::skip(is_quick_run())) {
  std::vector<double> bits;
  for (const float sharpness : {1.0F, 4.0F}) {
    const auto draft = tools::import_hf_model(fixture_path("qwen2"));
    const uint32_t size = draft->shape.sizes[0].head_size;
    for (const uint32_t channel : {size / 2 - 2, size / 2 - 1, size - 2, size - 1}) {
      draft->model.layers[0]->key_bias[channel] = 300;
    }
    for (const auto& layer : draft->model.layers) {
      for (float& weight : layer->attention_norm) weight *= std::sqrt(sharpness);
    }
    const auto model = calibrated_model(*draft, f16_weights());
    const std::vector<Token> text =
        model->tokenize(tools::read_text(fixture_path("prose.txt"), tools::LineEnds::kUnix));
    const std::array chunks = {tools::cut_chunk(*model, text, 0, 256)};
    const auto result =
        tools::measure_kl(*model, Options(), std::array{tools::KvSetting{"auto", ""}}, chunks)[0];
    const Plan plan = model->plan(options_for(512, "auto"));
    MESSAGE(plan.kv_bits_per_value, " bits: KL ", result.kl_mean, ", on recall ", result.recall_kl,
            ", planned ", plan.kv_kl);
    CHECK(plan.kv_kl_measured);
    CHECK(plan.kv_kl <= static_cast<double>(core::kSafeKl));
    // Auto lies at the limit on one text, and another may be somewhat harder.
    CHECK(result.kl_mean <= 1.3 * 0.01);
    CHECK(result.recall_kl <= 1.3 * 0.015);
    bits.push_back(plan.kv_bits_per_value);
  }
  CHECK(bits[0] + 0.5 < bits[1]);
}

TEST_CASE("the same input packs to the same bytes with any threads, and other text to others" *
          doctest::skip(is_quick_run())) {
  const auto identity = [](uint32_t threads, std::optional<std::string> text) {
    tools::PackOptions options;
    options.threads = threads;
    options.calibration_text = std::move(text);
    return calibrated_model(*tools::import_hf_model(fixture_path("qwen2")), options)
        ->inside()
        .identity;
  };
  const uint64_t standard = identity(1, {});
  CHECK(identity(3, {}) == standard);
  CHECK(identity(1, tools::read_bytes(fixture_path("prose.txt"))) != standard);
  CHECK_THROWS_WITH(identity(1, "Too short."), doctest::Contains("it needs at least 160"));
}

TEST_CASE("KL, loss and agreement are those of the two distributions") {
  const std::array p = {std::log(0.5F) + 3, std::log(0.25F) + 3, std::log(0.25F) + 3};
  const std::array q = {std::log(0.2F) - 7, std::log(0.7F) - 7, std::log(0.1F) - 7};
  const tools::RowComparison row = tools::compare_logits(p, q, 1);
  CHECK(row.kl ==
        doctest::Approx(0.5 * std::log(2.5) + 0.25 * std::log(0.25 / 0.7) + 0.25 * std::log(2.5)));
  CHECK(row.reference_loss == doctest::Approx(-std::log(0.25)));
  CHECK(row.loss == doctest::Approx(-std::log(0.7)));
  CHECK_FALSE(row.same_top);
  CHECK(tools::compare_logits(p, p, 0).kl == 0);
}

TEST_CASE("measure_kl scores the second half of a chunk, against the next token") {
  const auto model = seeded_model();
  core::Random random(1);
  const std::array chunks = {random_tokens(90, random)};
  const auto result =
      tools::measure_kl(*model, Options(), std::array{tools::KvSetting{"tq2", ""}}, chunks)[0];
  const auto exact = all_logits(*model, options_for(90, "f16"), chunks[0]);
  const auto narrow = all_logits(*model, options_for(90, "tq2"), chunks[0]);
  double kl = 0;
  double loss = 0;
  for (size_t i = 45; i < 89; ++i) {
    const auto row =
        tools::compare_logits(std::span(exact).subspan(i * 100, 100),
                              std::span(narrow).subspan(i * 100, 100), chunks[0][i + 1]);
    kl += row.kl / 44;
    loss += row.loss / 44;
  }
  CHECK(result.positions == 44);
  CHECK(result.kl_mean / kl == doctest::Approx(1));
  CHECK(result.ppl == doctest::Approx(std::exp(loss)));
  CHECK(result.kl_p99 > result.kl_mean);
}

TEST_CASE("a haystack has its length, and each needle once and at its depth") {
  const HostedModel& model = fixture_model("llama");
  const tools::Haystack haystack = tools::make_haystack(model, 4000, {0.9, 0.1, 0.6}, 0);
  CHECK(model.tokenize(haystack.text).size() <= 4000);
  CHECK(model.tokenize(haystack.text).size() > 3900);
  REQUIRE(haystack.needles.size() == 3);
  for (const tools::Needle& needle : haystack.needles) {
    const size_t at = haystack.text.find(needle.cue + needle.code);
    CHECK(at == haystack.text.rfind(needle.cue));
    CHECK(std::fabs(static_cast<double>(at) / static_cast<double>(haystack.text.size()) -
                    needle.depth) < 0.03);
  }
}

}  // namespace thimble::testing
