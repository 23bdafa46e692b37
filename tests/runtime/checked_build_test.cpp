// What only a build with assertions and the address sanitizer catches. Other builds skip it.
#include <doctest/doctest.h>

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/api/handles.hpp"
#include "tests/support/runs.hpp"

namespace thimble::testing {
namespace {

#if defined(THIMBLE_ASSERTIONS)
constexpr bool kAsserts = true;
#else
constexpr bool kAsserts = false;
#endif

// Runs it in a child process, whose complaints are thrown away.
bool survives(const std::function<void()>& action) {
  const pid_t child = fork();
  if (child == 0) {
    const int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    action();
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status == 0;
}

}  // namespace

TEST_CASE("a kernel that is called against its preconditions traps" * doctest::skip(!kAsserts)) {
  const core::Backend& backend = *core::find_backend("scalar");
  std::vector<float> values(64);
  CHECK(survives([&] { backend.activate(core::kSilu, values, nullptr); }));
  CHECK_FALSE(
      survives([&] { backend.activate(core::kSilu, std::span(values).first(40), nullptr); }));

  const core::TileFormat format{64, {4, 4}};
  std::vector<std::byte> tiles(4 * format.bytes());
  CHECK(survives([&] { backend.encode(format, core::Side::kKey, 31, values, tiles.data()); }));
  CHECK_FALSE(
      survives([&] { backend.encode(format, core::Side::kKey, 32, values, tiles.data()); }));
}

TEST_CASE("during a step, one float past a part of the arena is caught" *
          doctest::skip(core::kGuardBytes == 0)) {
  const auto model = seeded_model();
  const auto survives_reading = [&](size_t past_last) {
    struct Reader {
      const volatile float* address = nullptr;
    } reader;
    Options options = options_for(32);
    options.trace = [](void* user, thimble_operation) {
      [[maybe_unused]] const float value = *static_cast<Reader*>(user)->address;
    };
    options.trace_user = &reader;
    const HostedSession hosted(*model, options);
    const std::span<float> logits = core::unwrap(hosted.pool.get())->engine.logits.values;
    reader.address = &logits.back() + past_last;
    return survives([&] { run(hosted.session, std::vector<Token>{1}); });
  };
  CHECK(survives_reading(0));
  CHECK_FALSE(survives_reading(1));
}

}  // namespace thimble::testing
