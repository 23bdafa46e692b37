#include <doctest/doctest.h>

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/layout.hpp"
#include "tests/support/runs.hpp"

namespace thimble::testing {
namespace {

struct alignas(64) Line {
  std::array<std::byte, 64> bytes;
};

// On the heap and of the exact size, so that the address sanitizer guards both ends.
class Buffer {
 public:
  Buffer(uint64_t size, int fill) : lines_(core::ceil_div<uint64_t>(size, 64)) {
    std::ranges::fill(bytes(), static_cast<std::byte>(fill));
  }
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(lines_)); }

 private:
  std::vector<Line> lines_;
};

Outcome run_in(const HostedModel& model, const Options& options, const Memory& memory) {
  Pool pool;
  Session session;
  check(pool.create(model.api(), options, memory));
  check(session.open(pool));
  Request request = greedy(options.context);
  request.temperature = request.repetition_penalty = 1.2F;
  request.top_p = 0.9F;
  return run(session, std::string("A caf\xC3\xA9"), request);
}

Memory memory_of(std::span<std::byte> arena, std::span<std::byte> kv = {}) {
  Memory memory;
  memory.arena = arena.data();
  memory.arena_bytes = arena.size();
  memory.kv = kv.data();
  memory.kv_bytes = kv.size();
  return memory;
}

}  // namespace

TEST_CASE("the planned size works whatever it holds, and one byte fewer is refused with the size") {
  core::Random random(1);
  for (const std::string architecture : kArchitectures) {
    const HostedModel& model = fixture_model(architecture);
    Options options =
        options_for(20 + below(100, random), pick(std::array{"tq3", "f16", "4.5"}, random),
                    1 + below(40, random));
    options.sessions = 1 + below(3, random);
    const Plan plan = model.plan(options);
    CHECK(plan.arena_bytes == plan.kv_bytes + plan.state_bytes + plan.scratch_bytes +
                                  plan.position_bytes + plan.cache_bytes + plan.session_bytes);

    Buffer zeros(plan.arena_bytes, 0);
    Buffer ones(plan.arena_bytes, 0xFF);
    const Outcome expected = run_in(model, options, memory_of(zeros.bytes()));
    CHECK(run_in(model, options, memory_of(ones.bytes())).equals(expected));

    const Status status =
        Pool().create(model.api(), options, ones.bytes().first(plan.arena_bytes - 1));
    CHECK(status.status == THIMBLE_BUFFER_TOO_SMALL);
    CHECK(status.needed == plan.arena_bytes);
    CHECK(tools::explain(status).find(std::to_string(plan.arena_bytes)) != std::string::npos);

    Buffer fast(plan.arena_bytes - plan.kv_bytes, 0xA5);
    Buffer slow(plan.kv_bytes, 0x5A);
    CHECK(run_in(model, options, memory_of(fast.bytes(), slow.bytes())).equals(expected));
    CHECK(Pool()
              .create(model.api(), options,
                      memory_of(fast.bytes(), slow.bytes().first(plan.kv_bytes - 1)))
              .needed == plan.kv_bytes);
  }
}

TEST_CASE("a misaligned arena is refused") {
  const auto model = seeded_model();
  Buffer buffer(model->plan(options_for(32)).arena_bytes + 64, 0);
  CHECK(Pool().create(model->api(), options_for(32), buffer.bytes().subspan(16)).status ==
        THIMBLE_INVALID_ARGUMENT);
}

TEST_CASE("a layout's parts are aligned and apart, but for those of an overlay" *
          doctest::skip(core::kGuardBytes > 0)) {
  Buffer buffer(512, 0);
  core::Layout layout(buffer.bytes().data());
  const auto offset = [&](auto part) { return std::as_bytes(part).data() - buffer.bytes().data(); };
  CHECK(offset(layout.take<char>(65)) == 0);
  layout.overlay([&] { CHECK(offset(layout.take<float>(40)) == 128); },
                 [&] { CHECK(offset(layout.take<char>(1)) == 128); });
  CHECK(offset(layout.take<char>(1)) == 320);
  CHECK(layout.used() == 384);
}

TEST_CASE("the longest context for a size fits, and one token more does not") {
  const HostedModel& model = fixture_model("llama");
  const uint64_t size = model.plan(options_for(200)).arena_bytes + 1000;
  uint32_t context = 0;
  check(model.api().longest_context(options_for(0), size, context));
  CHECK(model.plan(options_for(context)).arena_bytes <= size);
  CHECK(model.plan(options_for(context + 1)).arena_bytes > size);
  check(model.api().longest_context(options_for(0), uint64_t{1} << 40U, context));
  CHECK(context == model.info().trained_context);
  CHECK(model.api().longest_context(options_for(0), 1000, context).status ==
        THIMBLE_BUFFER_TOO_SMALL);
}

TEST_CASE("a locked arena is resident from the start, and another is not") {
  const auto resident_pages = [](bool lock) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    posix::Mapping arena;
    check(arena.map_arena(8 * page, lock));
    std::array<unsigned char, 8> flags{};
    REQUIRE(mincore(arena.bytes().data(), 8 * page, flags.data()) == 0);
    return std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1U) != 0; });
  };
  CHECK(resident_pages(true) == 8);
  CHECK(resident_pages(false) == 0);
}

}  // namespace thimble::testing
