// A model or a prefix file that changes, or rots, while a pool is using it.
#include <doctest/doctest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "runtime/base/file_changes.hpp"
#include "runtime/posix/file_stamp.hpp"
#include "runtime/posix/mapping.hpp"
#include "tests/support/storage.hpp"

namespace thimble::testing {
namespace {

using Bytes = std::vector<std::byte>;
using Tokens = std::vector<Token>;

// In place, as `cp` and `dd` write.
void overwrite(const Path& path, std::span<const std::byte> bytes, size_t offset = 0) {
  std::ignore = std::ofstream(path, std::ios::app);
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(static_cast<std::streamoff>(offset));
  file.write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
}

Status verify_a_round(const Pool& pool) {
  Status status{};
  for (bool done = false; status.ok() && !done;) status = pool.verify_step(done);
  return status;
}

// The memory of a model that `open_bytes` made.
std::span<std::byte> memory_of(const HostedModel& model) {
  return {const_cast<std::byte*>(model.inside().file.data()), model.inside().file.size()};
}

Bytes pinned_file(const HostedModel& model, const Options& options, const Tokens& text) {
  const HostedSession hosted(model, options);
  hosted.prefill(text);
  check(hosted.session.pin());
  MemoryStorage storage;
  storage.save(hosted, false);
  return storage.content;
}

}  // namespace

TEST_CASE("a change is not reported before the write that makes it has ended") {
  const TempFolder folder;
  const Path path = folder / "file";
  // One write of this size goes on for far longer than a tick of the file's times.
  const Bytes written(size_t{128} << 20, std::byte{1});
  std::ignore = std::ofstream(path);
  std::filesystem::resize_file(path, written.size());
  posix::Mapping mapping;
  check(mapping.map_file(path.c_str()));
  const std::span<const std::byte> mapped = mapping.bytes();
  const uint64_t changes = core::count_file_changes(mapped.data());
  const auto stamp = posix::FileStamp::of_path(path.c_str());

  const std::jthread writer([&] { overwrite(path, written); });
  SUBCASE("to a pool") {
    while (core::count_file_changes(mapped.data()) == changes) std::this_thread::yield();
  }
  SUBCASE("to one who watches the path") {
    while (posix::FileStamp::of_path(path.c_str()) == stamp) std::this_thread::yield();
    posix::FileStamp::of_path(path.c_str()).settle(path.c_str());
  }
  CHECK(mapped.back() == written.back());
}

TEST_CASE("a reply equals a cold run's or fails, whichever step its files are changed before") {
  for (const ModelSpec& spec : every_kind_of_model()) {
    const Bytes whole = write_model(*seeded_draft(spec));
    const Options options = options_for(128, "tq4", 16);
    core::Random random(1);
    const Tokens prompt = random_tokens(100, random);
    const Outcome cold = run_cold(*open_bytes(whole), options, prompt, greedy(5));
    const Bytes prefix = prefix_of(*open_bytes(whole), options, std::span(prompt).first(70));
    int failures = 0;
    for (int round = 0; round < 12 * test_scale(); ++round) {
      CAPTURE(round);
      const TempFolder folder;
      overwrite(folder / "model", whole);
      overwrite(folder / "prefix", prefix);
      const HostedModel model(folder / "model");
      const tools::FileStorage storage(folder / "prefix");
      const HostedSession hosted(model, options);
      check(hosted.pool.attach(storage.get()));

      const bool harms_model = round % 2 == 0;
      const Path path = folder / (harms_model ? "model" : "prefix");
      const Bytes& original = harms_model ? whole : prefix;
      const uint32_t harm_at = below(7, random);
      const uint32_t restore_at = harm_at + 1 + below(3, random);
      check(hosted.session.start(prompt, greedy(5)));
      Outcome outcome;
      Status status{};
      for (uint32_t step = 0; status.ok() && outcome.last.stop == THIMBLE_STOP_NONE; ++step) {
        if (step == harm_at && round % 4 < 2) {
          std::filesystem::resize_file(path, below(original.size(), random));
        } else if (step == harm_at) {
          const size_t offset = below(2, random) == 0 ? 0 : below(original.size(), random);
          overwrite(path, Bytes(30000, std::byte{0x7B}), offset);
        }
        if (step == restore_at) overwrite(path, original);
        Step made;
        status = hosted.session.step(made);
        if (status.ok()) outcome.add(made, {}, 0);
      }
      failures += status.ok() ? 0 : 1;
      CHECK((status.ok() ? outcome.equals(cold) : harms_model && status.status == THIMBLE_DAMAGED));
      overwrite(path, original);
      CHECK(run(hosted.session, prompt, greedy(5)).equals(cold));
    }
    CHECK(failures > 0);
  }
}

TEST_CASE("any flipped bit in a model is caught within a round, and nothing is saved from it") {
  const auto model = seeded_model();
  core::Random random(2);
  const Tokens prompt = random_tokens(40, random);
  const Outcome cold = run_cold(*model, options_for(64), prompt);
  const HostedSession hosted(*model, options_for(64));
  for (int round = 0; round < 50 * test_scale(); ++round) {
    check(verify_a_round(hosted.pool));
    const uint64_t bit = round % 2 == 0 ? random.next() : below(8000, random);
    flip_bit(memory_of(*model), bit);
    CHECK(verify_a_round(hosted.pool).status == THIMBLE_DAMAGED);
    check(hosted.session.start(prompt, greedy(3)));
    Step step;
    CHECK(hosted.session.run(step).status == THIMBLE_DAMAGED);
    flip_bit(memory_of(*model), bit);
    const Outcome healed = run(hosted.session, prompt);
    CHECK(healed.equals(cold));
    CHECK(healed.last.reused_tokens == 0);
  }

  // Nobody has verified it, and the blocks have good checksums over wrong values.
  const core::Matrix keys = model->inside().layer(0).key.matrix;
  flip_bit(memory_of(*model),
           static_cast<uint64_t>(keys.data - memory_of(*model).data()) * 8 + 999);
  hosted.session.wipe();
  REQUIRE_FALSE(run(hosted.session, prompt).equals(cold));
  MemoryStorage storage;
  thimble_save_state state = THIMBLE_SAVE_RUNNING;
  CHECK(hosted.pool.save(storage.callbacks(), hosted.session.get(), state).status ==
        THIMBLE_DAMAGED);
  CHECK(storage.calls == 0);
}

TEST_CASE("one visitor computes again all that damage took from a pinned text") {
  for (const ModelSpec& spec : every_kind_of_model()) {
    const auto model = seeded_model(spec);
    core::Random random(3);
    Options options = options_for(160);
    options.cache_tokens = 256;
    const Tokens document = random_tokens(110, random);
    const Bytes whole = pinned_file(*model, options, document);
    for (int round = 0; round < 16 * test_scale(); ++round) {
      CAPTURE(round);
      options.batch = 1 + below(50, random);
      const HostedSession hosted(*model, options);
      Bytes file = whole;
      const PrefixParts parts(file);
      if (round % 4 == 0) {
        hosted.prefill(document);
        check(hosted.session.pin());
        hosted.session.wipe();
        flip_bit(parts.states.empty() || round % 8 == 0 ? kv_memory(hosted) : state_memory(hosted),
                 random.next());
      } else {
        if (round % 4 == 1) flip_bit(std::as_writable_bytes(parts.records), random.next());
        for (int flip = 0; round % 4 > 1 && flip < (round % 4 == 2 ? 1 : 9); ++flip) {
          flip_bit({parts.tiles.data(), file.data() + file.size()}, random.next());
        }
        check(hosted.pool.attach(file));
      }
      for (int visitor = 0; visitor < 3; ++visitor) {
        Tokens prompt = document;
        for (const Token token : random_tokens(20, random)) prompt.push_back(token);
        const Outcome outcome = run(hosted.session, prompt);
        CHECK(outcome.equals(run_cold(*model, options, prompt)));
        if (visitor > 0) CHECK(outcome.last.reused_tokens >= document.size());
        hosted.session.wipe();
      }
    }
  }
}

TEST_CASE("a prefix file gives back its pinned texts, and not its conversation") {
  const auto model = seeded_model();
  core::Random random(4);
  std::set<Tokens> texts = {random_tokens(70, random), random_tokens(64, random)};
  Tokens branch(texts.begin()->begin(), texts.begin()->begin() + 40);
  branch.push_back((texts.begin()->at(40) + 1) % 100);
  texts.insert(branch);
  Options options = options_for(96);
  options.cache_tokens = 512;
  const HostedSession hosted(*model, options);
  for (const Tokens& text : texts) {
    hosted.prefill(text);
    check(hosted.session.pin());
  }
  hosted.prefill(random_tokens(50, random));
  MemoryStorage storage;
  storage.save(hosted);

  std::set<Tokens> found;
  Tokens tokens(96);
  size_t count = 0;
  const auto read = [&](uint32_t number, size_t capacity) {
    return thimble_prefix_pinned(storage.content.data(), storage.content.size(), number,
                                 tokens.data(), capacity, &count, nullptr);
  };
  for (uint32_t number = 0; read(number, 96) == THIMBLE_OK && count > 0; ++number) {
    found.emplace(tokens.data(), tokens.data() + count);
  }
  CHECK(found == texts);
  CHECK(read(0, 3) == THIMBLE_BUFFER_TOO_SMALL);
  CHECK(count > 3);
  storage.content = write_model(*seeded_draft());
  CHECK(read(0, 96) == THIMBLE_WRONG_FILE);
}

TEST_CASE("the records of a cut prefix file stay as they were when it was mapped") {
  core::Random random(6);
  // They take several pages.
  const Tokens text = random_tokens(2000, random);
  Bytes bytes = pinned_file(*seeded_model(), options_for(2048), text);
  bytes.resize(bytes.size() / 2);
  const TempFolder folder;
  overwrite(folder / "prefix", bytes);
  const posix::Mapping file = tools::map_file(folder / "prefix");
  overwrite(folder / "prefix", Bytes(bytes.size(), std::byte{0xFF}));

  Tokens found(text.size());
  size_t count = 0;
  check(Status::of(thimble_prefix_pinned, file.bytes().data(), file.bytes().size(), 0U,
                   found.data(), found.size(), &count));
  CHECK(found == text);
}

TEST_CASE(
    "file storage never replaces a file of another kind, even one that came after it opened") {
  const auto model = seeded_model();
  const HostedSession hosted(*model, options_for(64));
  hosted.prefill(Tokens{1, 2, 3});
  const TempFolder folder;
  const tools::FileStorage storage(folder / "file");
  put_file(folder / "file", "Somebody's notes");
  thimble_save_state state = THIMBLE_SAVE_RUNNING;
  CHECK(hosted.pool.save(storage.get(), hosted.session.get(), state).needed == EEXIST);
  CHECK(tools::read_bytes(folder / "file") == "Somebody's notes");
}

TEST_CASE("a bus error in a mapping of the program's own still ends it") {
  const TempFolder folder;
  put_file(folder / "watched", "abc");
  const pid_t child = fork();
  if (child == 0) {
    std::ignore = std::signal(SIGBUS, SIG_DFL);
    const posix::Mapping watched = tools::map_file(folder / "watched");
    void* own = mmap(nullptr, 4096, PROT_READ, MAP_SHARED, fileno(std::tmpfile()), 0);
    _exit(*static_cast<volatile unsigned char*>(own));
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS));
}

}  // namespace thimble::testing
