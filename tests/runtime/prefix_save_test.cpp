#include <doctest/doctest.h>

#include <sys/mman.h>

#include "tests/support/flash.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

std::vector<std::byte> content_of(const thimble_storage& storage) {
  const void* data = nullptr;
  size_t size = 0;
  storage.view(storage.user, &data, &size);
  return {static_cast<const std::byte*>(data), static_cast<const std::byte*>(data) + size};
}

Status save(const HostedSession& hosted, const thimble_storage& storage) {
  thimble_save_state state = THIMBLE_SAVE_RUNNING;
  return hosted.pool.save(storage, hosted.session.get(), state);
}

}  // namespace

TEST_CASE("a file is used in place from read-only memory, and costs no arena") {
  const auto model = seeded_model();
  core::Random random(1);
  const auto prompt = random_tokens(330, random);
  const auto file = prefix_of(*model, options_for(512), std::span(prompt).first(325));
  posix::Mapping rom;
  check(rom.map_arena(file.size(), false));
  std::ranges::copy(file, rom.bytes().begin());
  REQUIRE(mprotect(rom.bytes().data(), file.size(), PROT_READ) == 0);

  Options options = options_for(400);
  options.cache_tokens = 32;
  const HostedSession hosted(*model, options);
  check(hosted.pool.attach(rom.bytes()));
  const Outcome hit = run(hosted.session, prompt);
  CHECK(hit.last.reused_tokens == 325);
  CHECK(hit.equals(run_cold(*model, options_for(400), prompt)));
}

TEST_CASE(
    "an unchanged cache writes nothing, a damaged file is mended, and pins outlast other saves") {
  const auto model = seeded_model();
  core::Random random(2);
  const auto document = random_tokens(70, random);
  MemoryStorage storage;
  const auto restart = [&](std::span<const Token> prompt, thimble_save_state expected) {
    const HostedSession hosted(*model, options_for(128));
    check(hosted.pool.attach(storage.content));
    const uint32_t reused = hosted.prefill(prompt).reused_tokens;
    if (storage.content.empty()) check(hosted.session.pin());
    const size_t calls = storage.calls;
    CHECK(storage.save(hosted) == expected);
    CHECK((storage.calls == calls) == (expected == THIMBLE_SAVE_UNCHANGED));
    CHECK(storage.save(hosted) == THIMBLE_SAVE_UNCHANGED);
    return reused;
  };
  restart(document, THIMBLE_SAVE_WRITTEN);
  const std::vector<std::byte> whole = storage.content;
  CHECK(restart(document, THIMBLE_SAVE_UNCHANGED) == 69);

  flip_bit(PrefixParts(storage.content).tiles, 5);
  CHECK(restart(document, THIMBLE_SAVE_WRITTEN) == 0);
  CHECK(storage.content == whole);
  PrefixParts(storage.content).records[1].block.tokens[3] ^= 1U;
  CHECK(restart(document, THIMBLE_SAVE_WRITTEN) == 32);

  restart(random_tokens(50, random), THIMBLE_SAVE_WRITTEN);
  restart(random_tokens(50, random), THIMBLE_SAVE_WRITTEN);
  CHECK(PrefixParts(storage.content).records.size() == 5);
  CHECK(restart(document, THIMBLE_SAVE_UNCHANGED) == 69);
}

TEST_CASE("a block that went bad in RAM is not saved") {
  const auto model = seeded_model();
  core::Random random(3);
  const auto prompt = random_tokens(96, random);
  const HostedSession hosted(*model, options_for(96));
  hosted.prefill(prompt);
  flip_bit(kv_memory(hosted).last(1), 0);
  MemoryStorage storage;
  storage.save(hosted);
  CHECK(storage.content == prefix_of(*model, options_for(96), std::span(prompt).first(64)));
}

TEST_CASE("storage that fails at any call is an error that keeps the old file") {
  const auto model = seeded_model();
  core::Random random(4);
  const HostedSession hosted(*model, options_for(96));
  MemoryStorage storage;
  hosted.prefill(random_tokens(40, random));
  storage.save(hosted);
  const std::vector<std::byte> old = storage.content;
  hosted.prefill(random_tokens(70, random));
  for (storage.failing_call = 0;; ++storage.failing_call) {
    storage.calls = 0;
    const Status status = save(hosted, storage.callbacks());
    if (status.ok()) break;
    CHECK(status.needed == ENOSPC);
    CHECK(storage.content == old);
    CHECK_FALSE(storage.writing);
  }
  CHECK(storage.failing_call > 10);
  CHECK(PrefixParts(storage.content).records.size() == 3);
}

TEST_CASE("on flash, a power cut at every erase and program leaves the old file or the new one") {
  const auto model = seeded_model(with_bands());
  core::Random random(5);
  Options options = options_for(64, "tq2");
  SUBCASE("plain tiles") {}
  SUBCASE("banded tiles, and a recent window") { options.kv = "2.5"; }
  for (const auto& [erase_bytes, page_bytes] :
       {std::pair(4096U, 256U), std::pair(1024U, 1024U), std::pair(8192U, 128U)}) {
    SimulatedFlash flash(49152 + 100, erase_bytes, page_bytes);
    std::vector<std::byte> old;
    for (int generation = 0; generation < 3; ++generation) {
      const auto prompt = random_tokens(generation == 1 ? 20 : 50, random);
      const std::vector<std::byte> expected = prefix_of(*model, options, prompt);
      const std::vector<std::byte> before = flash.cells;
      for (size_t cut = 0;; ++cut) {
        flash.cells = before;
        const HostedSession hosted(*model, options);
        const thimble_storage storage = flash.boot();
        check(hosted.pool.attach(storage));
        hosted.prefill(prompt);
        flash.cut_at = cut;
        if (save(hosted, storage).ok()) break;
        const std::vector<std::byte> found = content_of(flash.boot());
        REQUIRE((found == old || found == expected));
        // What the cut left behind does not hinder the next save.
        check(save(hosted, flash.boot()));
        REQUIRE(content_of(flash.boot()) == expected);
      }
      CHECK(flash.operations > 4);
      CHECK_FALSE(flash.misused);
      old = content_of(flash.boot());
      CHECK(old == expected);
    }
  }
}

TEST_CASE("flash that is too small or worn out is an error that keeps the old file") {
  const auto model = seeded_model();
  core::Random random(6);
  const HostedSession hosted(*model, options_for(128));
  SimulatedFlash flash(16384, 4096, 256);
  const thimble_storage storage = flash.boot();
  hosted.prefill(random_tokens(20, random));
  check(save(hosted, storage));
  const std::vector<std::byte> old = content_of(storage);

  hosted.prefill(random_tokens(100, random));
  CHECK(static_cast<int32_t>(save(hosted, storage).needed) == THIMBLE_FLASH_FULL);
  hosted.prefill(random_tokens(20, random));
  flash.stuck_bits = true;
  CHECK(static_cast<int32_t>(save(hosted, storage).needed) == THIMBLE_FLASH_MISREAD);
  CHECK(content_of(flash.boot()) == old);
}

}  // namespace thimble::testing
