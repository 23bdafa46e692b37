// Heads that are narrower than a tile, and widths that are not whole strips.
#include <doctest/doctest.h>

#include "tests/support/runs.hpp"
#include "tools/draft/padding.hpp"

namespace thimble::testing {
namespace {

struct HeadCounts {
  uint32_t heads, kv_heads, size;
};

// Their tiles are 32, 16, 96, 48, 64, 160, 80 and 96 channels wide.
constexpr std::array<HeadCounts, 8> kSmallHeadCounts = {
    {{8, 4, 8}, {3, 1, 6}, {6, 6, 48}, {3, 3, 48}, {8, 4, 32}, {2, 2, 80}, {4, 4, 20}, {2, 1, 96}}};

ModelSpec with_heads(ModelSpec spec, HeadCounts counts) {
  spec.shape.heads = counts.heads;
  spec.shape.sizes = core::in_every_layer({counts.kv_heads, counts.size, 43});
  return spec;
}

}  // namespace

TEST_CASE("heads of any even size get tiles, and those of 8 to 96 in twos and fours no padding") {
  for (uint32_t size = 2; size <= 512; size += 2) {
    for (uint32_t kv_heads = 1; kv_heads <= 16; ++kv_heads) {
      const core::Shape trained = with_heads({}, {2 * kv_heads, kv_heads, size}).shape;
      REQUIRE(tools::check_trained_shape(trained).ok());
      const core::LayerShape layer = tools::runnable_shape(trained).layer(0);
      REQUIRE(layer.own_kv_size() == kv_heads * size);
      const bool pairs_up = size <= 96 && size % 8 == 0 && kv_heads % 2 == 0;
      if (pairs_up || size % 16 == 0) REQUIRE(layer.kv_size() == kv_heads * size);
      REQUIRE(layer.head_size - layer.joined * size < 16);
    }
  }
  for (const uint32_t size : {0U, 7U, 514U}) {
    CHECK_FALSE(tools::check_trained_shape(with_heads({}, {2, 2, size}).shape).ok());
  }
}

TEST_CASE("small heads give the same bits on every backend and in any batch, and near f16's") {
  for (const HeadCounts counts : kSmallHeadCounts) {
    INFO(counts.kv_heads, " KV heads of ", counts.size);
    const auto model = seeded_model(with_bands(with_heads({}, counts)));
    core::Random random(counts.size);
    const std::vector<Token> tokens = random_tokens(270, random, model->info().vocabulary);
    const auto dense = all_logits(*model, options_for(288, "f16"), tokens);
    for (const char* kv : {"f16", "tq8", "tq3", "6"}) {
      INFO(std::string_view(kv));
      Options options = options_for(288, kv);
      options.backend = "scalar";
      options.batch = 1;
      const auto expected = all_logits(*model, options, tokens);
      CHECK(mean_kl(dense, expected, model->info().vocabulary) <
            (kv == std::string_view("tq3") ? 0.4 : 0.02));
      options.batch = 13;
      for (const core::BackendEntry& entry : core::built_backends()) {
        if (!entry.runs_here() || entry.variant == std::string_view("scalar")) continue;
        options.backend = entry.variant;
        CHECK_MESSAGE(all_logits(*model, options, tokens) == expected, entry.variant);
      }
    }
  }
}

TEST_CASE("a reader that does not know small heads refuses their file") {
  core::FileKind older = core::kModelFile;
  older.known_features &= ~core::kSmallHeadsFeature;
  const auto opens = [&](HeadCounts counts) {
    const auto file = write_model(*seeded_draft(with_heads({}, counts)), core::WeightType::kQ8);
    core::Container container;
    return core::open_container(older, file, container).ok();
  };
  CHECK_FALSE(opens({8, 8, 8}));
  CHECK(opens({2, 1, 64}));
}

}  // namespace thimble::testing
