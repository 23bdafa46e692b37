// The runtime's side of an accelerator, over a stand-in that computes the CPU's own bits.
#include <doctest/doctest.h>

#include <algorithm>

#include "tests/support/storage.hpp"
#include "tools/selftest/processor.hpp"

namespace thimble::testing {
namespace {

using core::DeviceFault;
using core::DeviceStatus;

class StandIn : public tools::ProcessorAttention {
 public:
  DeviceStatus store(const core::AttentionJob& job, const float* keys,
                     const float* values) override {
    ++stores;
    if (calls_until_fault-- != 0) return ProcessorAttention::store(job, keys, values);
    // The worst that a device can leave behind.
    std::fill_n(const_cast<std::byte*>(job.tile(0, job.positions.begin / core::kTileTokens)),
                job.codec.format.bytes(), std::byte{0x3C});
    return fault;
  }
  DeviceStatus attend(const core::AttentionJob& job, const float* queries, float* out) override {
    return calls_until_fault-- == 0 ? fault : ProcessorAttention::attend(job, queries, out);
  }
  DeviceStatus settle() override { return is_busy ? fault : DeviceStatus{}; }
  void wipe() override { ++wipes; }

  DeviceStatus fault = {DeviceFault::kTimeout, "the device took too long", 62};
  int calls_until_fault = -1;
  int stores = 0;
  int wipes = 0;
  bool is_busy = false;
};

Options on_stand_in(Options options) {
  static const std::unique_ptr<posix::Device> device =
      device_of([] { return std::make_unique<StandIn>(); });
  options.device = device.get();
  return options;
}

StandIn& stand_in(const HostedSession& hosted) {
  return static_cast<StandIn&>(*hosted.device->accelerator);
}

TEST_CASE("a device is given the full-attention layers, and the rest stay on the CPU") {
  core::Random random(1);
  for (const char* architecture : kArchitectures) {
    CAPTURE(architecture);
    const HostedModel& model = fixture_model(architecture);
    const auto prompt = random_tokens(70, random);
    const Options options = options_for(96, "k5v3");
    const HostedSession hosted(model, on_stand_in(options));
    CHECK(run(hosted.session, prompt).equals(run_cold(model, options, prompt)));
    CHECK(std::string(hosted.stats().backend) == "processor");

    stand_in(hosted).stores = 0;
    check(hosted.session.append({}, greedy(1)));
    finish(hosted.session);
    CHECK(stand_in(hosted).stores == model.inside().shape.count(core::LayerKind::kAttention));
  }
}

TEST_CASE("a plan counts the device's buffers apart from the arena") {
  const auto model = seeded_model();
  const Plan plain = model->plan(options_for(64));
  const Plan offloaded = model->plan(on_stand_in(options_for(64)));
  CHECK(plain.device_bytes == 0);
  CHECK(offloaded.device_bytes == sizeof(core::AttendScratch));
  CHECK(offloaded.arena_bytes == plain.arena_bytes);
}

TEST_CASE("a pool takes only the memory that its device reserved for the same options") {
  const auto model = seeded_model();
  const auto device = device_of([] { return std::make_unique<StandIn>(); });
  Options options = options_for(64, "k5v3");
  Memory memory;
  const auto reserve = [&] {
    return Status::of(thimble_device_reserve, model->api().get(), &options, &memory);
  };
  CHECK(reserve().status == THIMBLE_INVALID_ARGUMENT);
  const HostedSession plain(*model, options);
  options.device = device.get();
  Pool pool;
  CHECK(pool.create(model->api(), options, plain.arena.bytes()).status == THIMBLE_INVALID_ARGUMENT);
  check(reserve());
  CHECK(pool.create(model->api(), options, plain.arena.bytes()).status == THIMBLE_INVALID_ARGUMENT);
  CHECK(pool.create(model->api(), options, memory).ok());
  options.kv = "k3v5";  // as many bytes
  CHECK(pool.create(model->api(), options, memory).status == THIMBLE_INVALID_ARGUMENT);
}

TEST_CASE("a fault at any call ends the request, and nothing that it wrote is reused") {
  core::Random random(2);
  for (const ModelSpec& spec : {ModelSpec{}, spec_with(core::LayerKind::kDelta)}) {
    const auto model = seeded_model(spec);
    const auto prompt = random_tokens(75, random);
    const Options options = options_for(96, "tq4", 20);
    const Outcome expected = run_cold(*model, options, prompt);
    int faults = 0;
    for (;; ++faults) {
      const HostedSession hosted(*model, on_stand_in(options));
      // So that the first call writes to a block that was cached half full.
      hosted.prefill(std::span(prompt).first(10));
      stand_in(hosted).calls_until_fault = faults;
      check(hosted.session.start(prompt, greedy(3)));
      Step last;
      const Status status = hosted.session.run(last);
      if (status.ok()) break;
      REQUIRE(status.status == THIMBLE_DEVICE_FAILED);
      CHECK(std::string(status.message().data()) == "the device took too long (error 62)");
      CHECK(hosted.stats().blocks_in_use == 0);
      CHECK(run(hosted.session, prompt).equals(expected));
    }
    CHECK(faults >= 10);
  }
}

TEST_CASE("a pool leaves its memory alone until a device that timed out has settled") {
  const HostedModel& model = fixture_model("llama");
  const HostedSession hosted(model, on_stand_in(options_for(64)));
  const Outcome expected = run(hosted.session, std::string_view("Hello"));
  check(hosted.session.start("Hello", greedy(3)));
  stand_in(hosted).is_busy = true;
  Step step;
  size_t count = 0;
  CHECK(hosted.session.step(step).status == THIMBLE_DEVICE_FAILED);
  CHECK(hosted.session.start("Hello", greedy(3)).status == THIMBLE_DEVICE_FAILED);
  CHECK(hosted.pool.tokenize("Hello", {}, count).status == THIMBLE_DEVICE_FAILED);
  stand_in(hosted).is_busy = false;
  CHECK(run(hosted.session, std::string_view("Hello")).equals(expected));
  hosted.session.wipe();
  CHECK(stand_in(hosted).wipes == 1);
}

TEST_CASE("only hardware is opened by name") {
  std::unique_ptr<posix::Device> device;
  for (const char* name : {"auto", "processor", "metal-simulator", "xdna-simulator", ""}) {
    CHECK(tools::open_device(name, "", device).status == THIMBLE_UNSUPPORTED);
  }
#if defined(__linux__)
  CHECK(tools::open_device("metal", "", device).status == THIMBLE_NO_DEVICE);
#endif
  Options options = options_for(64);
  options.backend = "xdna";
  CHECK_THROWS_WITH(HostedSession(*seeded_model(), options),
                    doctest::Contains("thimble_device_open"));
}

// The names of the operations of a request's last step.
std::string trace_of(const HostedModel& model, Options options) {
  std::string names;
  options.trace_user = &names;
  options.trace = [](void* user, thimble_operation operation) {
    std::string& so_far = *static_cast<std::string*>(user);
    if (so_far.ends_with("none ")) so_far.clear();
    so_far += std::string(thimble_operation_name(operation)) + ' ';
  };
  run_cold(model, options, std::vector<Token>{1, 2, 3}, greedy(1));
  return names;
}

TEST_CASE("a trace names each operation of a step as it begins") {
  const auto model = seeded_model(spec_with(core::LayerKind::kConvolution));
  const auto around = [](const std::string& attention) {
    const std::string recurrent = "norm recur norm feed_forward ";
    const std::string commit_and_seal = "cache cache ";
    return "cache embed " + recurrent + "norm project encode " + attention +
           " project norm feed_forward " + recurrent + "norm output cache sample " +
           commit_and_seal + "none ";
  };
  CHECK(trace_of(*model, options_for(64)) == around("attend"));
  CHECK(trace_of(*model, on_stand_in(options_for(64))) == around("device"));
  CHECK(std::string(thimble_operation_name(-1)) == "unknown");
}

}  // namespace
}  // namespace thimble::testing
