// Rotated weights: their rounding, their widths, and the vocabulary that they are kept for.
#include <doctest/doctest.h>

#include <set>

#include "tests/support/runs.hpp"
#include "tools/calibrate/written_text.hpp"
#include "tools/draft/vocabulary.hpp"
#include "tools/eval/kl.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/weights/allocation.hpp"

namespace thimble::testing {
namespace {

using core::WeightType;
using tools::Floats;

constexpr uint32_t kColumns = 128;
constexpr uint32_t kRows = 40;

// Inputs as a model has them: most of their energy is in a few directions, and one channel is huge.
Floats likely_inputs(size_t tokens, uint64_t seed) {
  constexpr size_t kDirections = 24;
  core::Random fixed(1);
  const Floats directions = normals(kDirections * kColumns, fixed);
  core::Random random(seed);
  Floats inputs = normals(tokens * kColumns, random, 0.5F);
  for (size_t at = 0; at < inputs.size(); at += kColumns) {
    for (size_t d = 0; d < kDirections; ++d) {
      const float amount = normal(random);
      for (size_t i = 0; i < kColumns; ++i) inputs[at + i] += amount * directions[d * kColumns + i];
    }
    inputs[at + 5] *= 30;
  }
  return inputs;
}

// One matrix, and a processor to round it on.
struct Bench {
  explicit Bench(float size = 0.05F) {
    core::Random random(2);
    weights = normals(size_t{kRows} * kColumns, random, size);
    stored.rows = kRows;
    stored.columns = kColumns;
    machine.backend = core::find_backend("auto");
  }

  // Over that of the exact products, on inputs that the rounding has not seen.
  [[nodiscard]] double squared_error(const tools::Covariance& covariance, WeightType type) {
    const auto read_row = [&](uint32_t row, std::span<float> values) {
      std::ranges::copy(core::Rows{weights, kColumns}[row], values.begin());
    };
    const tools::Draft::PendingMatrix matrix{&stored, {"the matrix", read_row}};
    const tools::Rounder rounder(machine, covariance, {&matrix, 1}, 3);
    const auto rounded = rounder.round(rotated(matrix, rounder.gains()).reader, {0, kRows}, type);
    Floats inputs = likely_inputs(200, 4);
    const Floats found = tools::project(machine, {rounded.bytes.data(), type, kRows, kColumns},
                                        inputs, rounder.gains());
    double error = 0;
    double energy = 1e-30;
    for (uint32_t i = 0; i < found.size(); ++i) {
      const float exact = core::dot(core::Rows{inputs, kColumns}[i / kRows],
                                    core::Rows{weights, kColumns}[i % kRows]);
      error += static_cast<double>((found[i] - exact) * (found[i] - exact));
      energy += static_cast<double>(exact * exact);
    }
    return error / energy;
  }

  [[nodiscard]] tools::Covariance covariance() const {
    tools::Covariance seen(kColumns);
    seen.add(machine, likely_inputs(1000, 5));
    return seen;
  }

  Floats weights;
  schema::MatrixT stored;
  core::Machine machine;
};

tools::PackOptions with_weights(const char* setting) {
  return {.weights = tools::WeightSetting::parse(setting), .kv_search = tools::KvSearch::kQuick};
}

double kl_between(const HostedModel& reference, const HostedModel& model) {
  core::Random random(9);
  const auto tokens = random_tokens(100, random);
  const Options options = options_for(100, "f16");
  return mean_kl(all_logits(reference, options, tokens), all_logits(model, options, tokens),
                 model.info().vocabulary);
}

}  // namespace

TEST_CASE("the levels of a row type are within 11% of Lloyd and Max's on a Gaussian") {
  // Max, "Quantizing for minimum distortion" (1960), and the same iteration carried on to 64
  // levels.
  const std::array best = {0.03454, 0.009497, 0.002505, 0.000644};
  for (size_t width = 0; width < best.size(); ++width) {
    const WeightType type = tools::kRotatedTypes[width];
    const auto deviation = static_cast<double>(core::row_levels(type).deviation);
    double error = 0;
    for (int step = -6000; step <= 6000; ++step) {
      const double x = step / 1000.0;
      double nearest = 100;
      for (unsigned code = 0; code < 1U << core::weight_bits(type); ++code) {
        nearest = std::min(nearest, std::fabs(core::weight_level(type, code) / deviation - x));
      }
      error += nearest * nearest * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi) / 1000;
    }
    CHECK(error / best[width] > 1);
    CHECK(error / best[width] < 1.11);
  }
}

TEST_CASE("a covariance is the sum of its inputs' products, with a huge first row cut down") {
  const Bench bench;
  Floats inputs = likely_inputs(333, 6);
  const auto ratio = [](const Floats& sums) {
    return sums[70 * kColumns + 5] / sums[9 * kColumns + 9];
  };
  Floats exact(size_t{kColumns} * kColumns);
  for (size_t at = 0; at < inputs.size(); at += kColumns) {
    for (size_t i = 0; i < exact.size(); ++i)
      exact[i] += inputs[at + i / kColumns] * inputs[at + i % kColumns];
  }
  tools::Covariance plain(kColumns);
  plain.add(bench.machine, inputs);
  CHECK(ratio(plain.sums()) / ratio(exact) == doctest::Approx(1).epsilon(0.02));

  inputs[20] = 1e5F;
  tools::Covariance with_sink(kColumns);
  with_sink.add(bench.machine, inputs);
  CHECK(with_sink.sums()[20 * kColumns + 20] < with_sink.sums()[5 * kColumns + 5]);
}

TEST_CASE("each bit takes over two thirds off the error, and knowing the inputs takes off more") {
  Bench bench;
  const tools::Covariance seen = bench.covariance();
  double wider = bench.squared_error(seen, WeightType::kQ8);
  CHECK(wider < 1e-4);
  for (const WeightType type : {WeightType::kRow5, WeightType::kRow4, WeightType::kRow3}) {
    const double error = bench.squared_error(seen, type);
    CHECK(wider < error / (type == WeightType::kRow5 ? 1 : 3));
    CHECK(error < bench.squared_error(tools::Covariance(kColumns), type) / 10);
    wider = error;
  }
}

TEST_CASE("weights of any size round alike, and zeros stay zeros") {
  const tools::Covariance seen = Bench().covariance();
  const double usual = Bench().squared_error(seen, WeightType::kRow4);
  for (const float size : {1e-5F, 1e3F}) {
    CHECK(Bench(size).squared_error(seen, WeightType::kRow4) < 1.5 * usual);
  }
  CHECK(Bench(0).squared_error(seen, WeightType::kRow4) < 1e-3);
}

TEST_CASE("every kind of layer keeps its logits through rotation, and the stored KL is true" *
          doctest::skip(is_quick_run())) {
  ModelSpec tied = spec_with(core::LayerKind::kConvolution);
  tied.features.tied_output = true;
  for (ModelSpec spec : {mixed_spec(), tied}) {
    // Some of the feed-forward widths are 32, which cannot be rotated.
    spec.shape.hidden_size = 64;
    const auto exact = open_bytes(write_model(*seeded_draft(spec), WeightType::kF16));
    double wider = 0;
    for (const char* setting : {"q8", "q5", "3.5"}) {
      CAPTURE(std::string(setting));
      const auto model = calibrated_model(*seeded_draft(spec), with_weights(setting));
      const double kl = kl_between(*exact, *model);
      CHECK(kl > wider);
      CHECK(model->plan({}).weights_kl / kl == doctest::Approx(1).epsilon(0.3));
      CHECK_FALSE(model->inside().output_gains.empty());
      wider = kl;
    }
    const auto quick = calibrated_model(*seeded_draft(spec), with_weights("quick"));
    CHECK(kl_between(*exact, *quick) < 1.5 * kl_between(*exact, *seeded_model(spec)));
  }
}

TEST_CASE("a budget keeps to its bits, and gives them to the matrices that matter") {
  ModelSpec spec;
  spec.shape.hidden_size = 64;
  spec.shape.sizes = core::in_every_layer({1, 64, 128});
  const auto draft = seeded_draft(spec);
  for (float& weight : draft->model.layers[0]->ffn_norm) weight *= 0.05F;
  const auto model = calibrated_model(*draft, with_weights("5.5"));
  CHECK(tools::mean_weight_bits(model->inside()) <= 5.5);
  CHECK(tools::mean_weight_bits(model->inside()) > 5.4);
  CHECK(model->inside().layer(0).down.type == WeightType::kRow3);
  CHECK(core::weight_bits(model->inside().layer(1).down.type) >= 5);
}

TEST_CASE("the model writes over 16,000 tokens, the same with any threads" *
          doctest::skip(is_quick_run())) {
  const HostedModel& model = fixture_model("qwen3");
  const uint32_t length = tools::PackOptions().chunk_tokens / 2;
  const tools::Texts texts = tools::write_texts(model, Options(), length);
  CHECK(tools::tokens_in(texts) >= 16000);
  CHECK(std::set(texts.begin(), texts.end()).size() == texts.size());
  CHECK(tools::write_texts(model, tools::Threads(3).options(), length) == texts);
}

TEST_CASE("a smaller vocabulary spells any text, and cuts a kept text as before") {
  const std::string prose = tools::read_text(fixture_path("prose.txt"), tools::LineEnds::kUnix);
  const std::string kept = prose.substr(0, prose.find(' ', 40));
  const auto pieces_of = [](const HostedModel& model, std::string_view text) {
    std::vector<std::string_view> pieces;
    for (const Token token : model.tokenize(text))
      pieces.push_back(model.inside().vocabulary.spelling(token));
    return pieces;
  };
  for (const char* family : kArchitectures) {
    CAPTURE(std::string(family));
    const HostedModel& whole = fixture_model(family);
    const core::Vocabulary& tables = whole.inside().vocabulary;
    const auto size = static_cast<uint32_t>(256 + 60 + tables.control.size() + tables.added.size());
    REQUIRE(size < whole.info().vocabulary);
    const auto draft = tools::import_hf_model(fixture_path(family));
    tools::prune_vocabulary(*draft, size, {whole.tokenize(kept)});
    const auto small = open_bytes(write_model(*draft, WeightType::kF16));
    CHECK(small->info().vocabulary == size);
    CHECK(small->inside().vocabulary.control.size() == tables.control.size());
    CHECK(pieces_of(*small, kept) == pieces_of(whole, kept));

    const auto spelt = [&](const HostedModel& model) {
      std::string text;
      for (const std::string_view piece : pieces_of(model, prose + "\xF0\x9F\xA7\xB5 \xE7\xB3\xB8"))
        text += piece;
      return text;
    };
    CHECK(spelt(*small) == spelt(whole));

    // The logits of the tokens that are left are the same.
    const std::vector<Token> old_tokens = whole.tokenize(kept);
    const std::vector<Token> new_tokens = small->tokenize(kept);
    const Floats before = all_logits(whole, options_for(64, "f16"), old_tokens);
    const Floats after = all_logits(*small, options_for(64, "f16"), new_tokens);
    for (size_t i = 0; i + 1 < old_tokens.size(); ++i) {
      CHECK(after[i * size + new_tokens[i + 1]] ==
            before[i * whole.info().vocabulary + old_tokens[i + 1]]);
    }
  }
}

}  // namespace thimble::testing
