// Devices, on the models that are more than a plain decoder.
#include <doctest/doctest.h>

#include "tests/accelerators/simulators.hpp"

namespace thimble::testing {
namespace {

void check_runs_on_devices(const HostedModel& model, const char* kv) {
  core::Random random(1);
  const auto tokens = random_tokens(80, random);
  const auto exact = all_logits(model, options_for(96, "f16"), tokens);
  const auto kl = [&](const Options& options) {
    return mean_kl(exact, all_logits(model, options, tokens), model.info().vocabulary);
  };
  const Options options = options_for(96, kv, 50);
  for (const Simulated& simulator : kSimulators) {
    CAPTURE(std::string(simulator.name));
    CHECK(kl(on_device(device_of(simulator.make), options)) <= kl_limit(kl(options)));
  }
}

}  // namespace

TEST_CASE("a device runs shared layers, layers with no RoPE, and Granite's multipliers") {
  check_runs_on_devices(*seeded_model(shared_spec()), "tq6");
  check_runs_on_devices(*seeded_model(with_bands(shared_spec())), "auto");
  ModelSpec unturned;
  unturned.unturned[1] = true;
  check_runs_on_devices(*seeded_model(unturned), "tq6");
  check_runs_on_devices(fixture_model("granite4"), "tq6");
}

TEST_CASE("a device runs small heads that fill a tile of 64, and declines other tiles") {
  ModelSpec spec;
  spec.shape.heads = 8;
  spec.shape.sizes = core::in_every_layer({4, 16, 43});
  check_runs_on_devices(*seeded_model(spec), "tq6");
  check_runs_on_devices(*seeded_model(with_bands(spec)), "auto");
  for (const Simulated& simulator : kSimulators) {
    const auto device = device_of(simulator.make);
    CHECK_THROWS_WITH(
        HostedSession(fixture_model("small_heads"), on_device(device, options_for(64))),
        doctest::Contains("heads of 64, 128 or 256"));
  }
}

TEST_CASE("a device declines heads of 512, and says so") {
  for (const Simulated& simulator : kSimulators) {
    const auto device = device_of(simulator.make);
    CHECK_THROWS_WITH(HostedSession(fixture_model("gemma4"), on_device(device, options_for(64))),
                      doctest::Contains("heads of 64, 128 or 256"));
  }
}

}  // namespace thimble::testing
