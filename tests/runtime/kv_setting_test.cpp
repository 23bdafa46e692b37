#include <doctest/doctest.h>

#include <map>

#include "runtime/kv/kv_setting.hpp"
#include "tests/support/runs.hpp"

namespace thimble::testing {
namespace {

std::unique_ptr<tools::Draft> four_layers() {
  ModelSpec spec;
  spec.shape.layers = 4;
  return seeded_draft(spec);
}

core::KvWidths parsed(const HostedModel& model, const char* setting) {
  core::KvWidths widths;
  check(core::parse_kv_setting(model.inside(), setting, "", widths));
  return widths;
}

std::string widths_of(const HostedModel& model, const char* setting, const char* layers = "") {
  core::KvWidths widths;
  if (!core::parse_kv_setting(model.inside(), setting, layers, widths).ok()) return "refused";
  std::string text;
  for (const core::Widths w : std::span(widths.layers).first(model.info().layers)) {
    text += tools::join(int{w.key}, '/', int{w.value}, ' ');
  }
  return text;
}

}  // namespace

TEST_CASE("KV settings and overrides name the widths, and anything else is refused") {
  const auto draft = four_layers();
  draft->model.layers[2]->keys->auto_bits = 8;
  const auto model = open_bytes(write_model(*draft));
  CHECK(widths_of(*model, "auto") == "5/5 5/5 8/5 5/5 ");
  CHECK(widths_of(*model, "tq4") == "4/4 4/4 4/4 4/4 ");
  CHECK(widths_of(*model, "q3", "last=f16") == "3/3 3/3 3/3 16/16 ");
  CHECK(widths_of(*model, "k5v3", "first=tq8,1-2=k16v2,2=q6") == "8/8 16/2 6/6 5/3 ");
  for (const char* bad : {"", "tq7", "tq1", "tq16", "tq260", "k5", "k5v", "f32", "tq4 ", "2.2",
                          "3.", "-4", "1e3", "99999999999"}) {
    CHECK_MESSAGE(widths_of(*model, bad) == "refused", std::string(bad));
  }
  for (const char* bad :
       {"4=tq4", "2-1=tq4", "last", "last=auto", "=tq4", "0=tq4;1=tq4", "0-9=f16"}) {
    CHECK_MESSAGE(widths_of(*model, "tq4", bad) == "refused", std::string(bad));
  }
}

TEST_CASE("bits a value count the scales, and a budget is used and never passed") {
  const auto model = open_bytes(write_model(*four_layers()));
  CHECK(model->plan(options_for(64, "tq4")).kv_bits_per_value == 4.25);
  CHECK(model->plan(options_for(64, "tq4")).kv_bytes == 64 * 4 * 2 * 34);
  CHECK(model->plan(options_for(64, "f16")).kv_bits_per_value == 16);
  for (int hundredths = 225; hundredths <= 825; hundredths += 5) {
    const std::string budget =
        tools::join(hundredths / 100, '.', hundredths / 10 % 10, hundredths % 10);
    const double bits = model->plan(options_for(64, budget.c_str())).kv_bits_per_value;
    CHECK(bits <= hundredths / 100.0);
    CHECK(bits > hundredths / 100.0 - 0.2501);
  }
}

TEST_CASE("a budget's widths do as little harm as any others of that size") {
  core::Random random(1);
  for (int round = 0; round < 10; ++round) {
    const auto draft = seeded_draft();
    for (const auto& layer : draft->model.layers) {
      layer->keys->sensitivity = std::exp(normal(random));
      layer->values->sensitivity = std::exp(normal(random));
    }
    const auto model = open_bytes(write_model(*draft));
    float least = 1e9F;
    for (unsigned n = 0; n < 625; ++n) {
      const auto bits = [&](unsigned place) { return static_cast<uint8_t>(2 + n / place % 5); };
      if (bits(1) + bits(5) + bits(25) + bits(125) > 13) continue;
      const core::KvWidths other{{{{bits(1), bits(5)}, {bits(25), bits(125)}}}};
      least = std::min(least, other.predicted_harm(model->inside()));
    }
    CHECK(parsed(*model, "3.5").predicted_harm(model->inside()) <= least * 1.00001F);
  }
}

TEST_CASE("with band tables, budgets and auto are banded, and named widths keep their meaning") {
  ModelSpec spec = with_bands();
  spec.shape.layers = 4;
  const auto model = seeded_model(spec);
  CHECK(widths_of(*model, "auto") == "17/17 17/17 17/17 17/17 ");
  CHECK(widths_of(*model, "3.5", "last=tq8") == "17/17 17/17 17/17 8/8 ");
  CHECK(widths_of(*model, "tq4") == "4/4 4/4 4/4 4/4 ");
  CHECK(widths_of(*model, "6.25").find("17") == std::string::npos);
  for (const char* bad : {"1.4", "tq17", "k17v17"}) CHECK(widths_of(*model, bad) == "refused");
}

TEST_CASE("a banded budget counts every byte of the blocks and of one recent window") {
  const auto model = seeded_model(with_bands());
  const uint32_t context = model->info().trained_context;
  const double values = 2.0 * 2 * 64 * context;
  for (int tenths = 16; tenths <= 62; ++tenths) {
    const std::string budget = tools::join(tenths / 10, '.', tenths % 10);
    Options options = options_for(context, budget.c_str());
    options.checkpoints = THIMBLE_NO_CHECKPOINTS;
    const Plan plan = model->plan(options);
    CHECK(plan.kv_bits_per_value ==
          8 * static_cast<double>(plan.kv_bytes + plan.state_bytes) / values);
    CHECK(plan.kv_bits_per_value <= tenths / 10.0);
    // Seeded bands often have the same harm, and then are widened together.
    CHECK(plan.kv_bits_per_value > tenths / 10.0 - 0.3);
  }
}

TEST_CASE("a band is never narrower than one of less harm") {
  const auto model = seeded_model(with_bands());
  const core::KvWidths widths = parsed(*model, "3.5");
  std::map<float, unsigned> by_harm;
  for (uint32_t index = 0; index < 2; ++index) {
    const core::Layer layer = model->inside().layer(index);
    const core::TileBands bands = widths.tile(layer, 0).bands;
    for (size_t band = 0; band < 4; ++band) {
      by_harm[layer.keys.band_harm[band]] = bands.key.of(band);
      by_harm[layer.values.band_harm[band]] = bands.value.of(band);
    }
  }
  CHECK(std::ranges::is_sorted(by_harm, {}, [](const auto& band) { return band.second; }));
  CHECK(by_harm.begin()->second + 3 <= by_harm.rbegin()->second);
}

TEST_CASE(
    "a setting that is known or expected to harm the model gets a warning that names a safe one") {
  const auto draft = four_layers();
  const auto plain = open_bytes(write_model(*draft));
  CHECK(plain->plan(options_for(32, "tq2")).kv_kl < 0);
  for (const auto& [name, kl] : {std::pair("auto", 0.02F), std::pair("tq6", 0.004F),
                                 std::pair("tq8", 0.001F), std::pair("tq3", 0.2F)}) {
    const core::KvWidths widths = parsed(*plain, name);
    auto& stored =
        *draft->model.measurements.emplace_back(std::make_unique<schema::MeasurementT>());
    stored.setting = name;
    stored.bits = static_cast<float>(widths.bits_per_value(plain->inside(), 32));
    stored.harm = widths.predicted_harm(plain->inside());
    stored.kl = kl;
  }
  auto model = open_bytes(write_model(*draft));
  const auto warning = [&](const char* kv) {
    std::string heard;
    Options options = options_for(32, kv);
    options.warn = [](void* user, const char* text) { *static_cast<std::string*>(user) += text; };
    options.warn_user = &heard;
    const std::string planned = HostedSession(*model, options).plan.kv_warning;
    CHECK(planned == heard);
    return heard;
  };
  CHECK(warning("q3") ==
        "this KV setting harms this model: its measured KL divergence from an f16 cache is 0.200. "
        "A safe setting is tq6");
  CHECK(warning("tq4").find("estimated") != std::string::npos);
  CHECK(warning("tq2").find("estimated") != std::string::npos);
  for (const char* harmless : {"auto", "tq6", "k6v8", "f16"}) CHECK(warning(harmless).empty());

  draft->model.measurements[1]->recall_kl = 0.3F;
  model = open_bytes(write_model(*draft));
  CHECK(warning("tq6").ends_with("is 0.300 on far recall. A safe setting is tq8"));
}

}  // namespace thimble::testing
