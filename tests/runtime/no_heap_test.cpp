// A program of its own, because it replaces glibc's allocator with one that counts.
#include <doctest/doctest.h>

#include <atomic>
#include <fstream>

#include "tests/support/encoders.hpp"
#include "tests/support/flash.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/pack/kv_settings.hpp"

namespace {

std::atomic<uint64_t> allocations = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* old, size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) noexcept {
  return ++allocations, __libc_calloc(count, size);
}
void* realloc(void* old, size_t size) noexcept { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)

namespace thimble::testing {
namespace {

size_t resident_pages() {
  size_t total = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident;
}

}  // namespace

TEST_CASE("the counter sees an allocation") {
  const uint64_t before = allocations;
  CHECK(fixture_path("a name too long to be stored in place").has_filename());
  CHECK(allocations > before);
}

TEST_CASE("nothing is allocated from opening a model to the last token, a save and a hit") {
  for (const std::string architecture : kArchitectures) {
    const auto draft = tools::import_hf_model(fixture_path(architecture));
    tools::make_room_for_bands(*draft);
    const std::vector<std::byte> file = write_model(*draft);
    const tools::Threads threads(2);
    Options options = threads.options();
    options.context = 400;
    options.kv = "3.5";
    options.checkpoints = 3;
    posix::Mapping arena;
    check(arena.map_arena(4U << 20U, false));
    SimulatedFlash flash(1U << 20U, 4096, 256);
    const std::array chat = {message(THIMBLE_ROLE_SYSTEM, "Be exact."),
                             message(THIMBLE_ROLE_USER, "Un cafe\xCC\x81, 2?")};
    const std::array<const char*, 1> stop = {"never said"};
    Request request = greedy(300);
    request.temperature = request.repetition_penalty = 1.1F;
    request.top_k = 50;
    request.top_p = request.min_p = 0.05F;
    request.stop = stop.data();
    request.stop_count = 1;

    const uint64_t before = allocations;
    Model model;
    Plan plan;
    Pool pool;
    Session session;
    Step first;
    Step second;
    thimble_save_state state = THIMBLE_SAVE_RUNNING;
    const thimble_storage storage = flash.boot();
    const bool ok = model.open(file).ok() && model.verify().ok() &&
                    model.plan(options, plan).ok() &&
                    pool.create(model, options, arena.bytes()).ok() && session.open(pool).ok() &&
                    session.start(chat, request).ok() && session.run(first).ok() &&
                    pool.save(storage, session.get(), state).ok() && (session.wipe(), true) &&
                    session.start(chat, request).ok() && session.run(second).ok();
    const uint64_t after = allocations;

    REQUIRE(ok);
    CHECK(after == before);
    CHECK(first.generated_tokens == 300);
    CHECK(second.reused_tokens + second.missed_tokens == second.prompt_tokens - 1);
    CHECK(second.reused_tokens > second.prompt_tokens / 2);
  }
}

TEST_CASE("nothing is allocated to open, plan, embed, rerank or search") {
  for (const std::string family : kEncoderFamilies) {
    const std::span embedder_file(fixture_encoder(family + "_embedder").bytes);
    const std::span reranker_file(fixture_encoder(family + "_reranker").bytes);
    const std::span index_bytes = guide_index(family).bytes();
    const tools::Threads threads(2);
    const CallArena arena = guide_index(family).arena(threads.options());
    const Options* options = &arena.options;
    const Memory* memory = &arena.memory;
    const std::array texts = {as_text("Un cafe\xCC\x81, 2?"), as_text("And on Monday?")};
    const thimble_question question = {sizeof question, texts[1], texts[0], 0};
    const auto succeeds = [](auto call, auto... arguments) {
      return Status::of(call, arguments...).ok();
    };

    const uint64_t before = allocations;
    thimble_encoder embedder;
    thimble_encoder reranker;
    thimble_index index;
    bool done = false;
    uint64_t planned = 0;
    std::array<float, 128> out{};
    Found found;
    const bool ok =
        succeeds(thimble_encoder_open, &embedder, embedder_file.data(), embedder_file.size()) &&
        succeeds(thimble_encoder_open, &reranker, reranker_file.data(), reranker_file.size()) &&
        succeeds(thimble_index_open, &index, index_bytes.data(), index_bytes.size()) &&
        succeeds(thimble_encoder_verify, &embedder, &done) &&
        succeeds(thimble_encoder_verify, &reranker, &done) &&
        succeeds(thimble_index_verify, &index, &done) &&
        succeeds(thimble_encoder_plan, &embedder, options, &planned) &&
        succeeds(thimble_index_plan, &index, options, &planned) &&
        succeeds(thimble_embed, &embedder, options, memory, texts.data(), 2U, out.data()) &&
        succeeds(thimble_rerank, &reranker, options, memory, texts[1], texts.data(), 2U,
                 out.data()) &&
        succeeds(thimble_search, &index, options, memory, &question, &found);
    const uint64_t after = allocations;

    REQUIRE(ok);
    CHECK(after == before);
  }
}

TEST_CASE("nothing is allocated to search an index that has no reranker") {
  const HostedIndex& index = guide_index("bert alone");
  const CallArena arena = index.arena({});
  const uint64_t before = allocations;
  const Found found = index.search(arena, "And on Monday?", "Is it shut?", 0);
  const uint64_t after = allocations;
  CHECK(found.source_count == 3);
  CHECK(after == before);
}

TEST_CASE("10,000 different prompts leave memory flat") {
  const HostedSession hosted(fixture_model("qwen2"), options_for(64));
  const auto ask = [&](int from, int to) {
    bool ok = true;
    for (int i = from; i < to; ++i) {
      std::array<char, 16> text{};
      core::MessageWriter(text).number(static_cast<uint64_t>(i) * 7919);
      Step last;
      ok &= hosted.session.start(std::string_view(text.data()), greedy(1)).ok() &&
            hosted.session.run(last).ok();
    }
    return ok;
  };
  REQUIRE(ask(0, 100));
  resident_pages();
  const size_t pages = resident_pages();
  const uint64_t before = allocations;
  const bool ok = ask(100, 10100);
  const uint64_t after = allocations;
  CHECK(ok);
  CHECK(after == before);
  CHECK(resident_pages() <= pages + 16);
}

}  // namespace thimble::testing
