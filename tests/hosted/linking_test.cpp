// What an app needs that has no path to its model, or no pool yet.
#include <doctest/doctest.h>
#include <fcntl.h>
#include <unistd.h>

#include <fstream>

#include "runtime/base/file_changes.hpp"
#include "tests/support/runs.hpp"

namespace thimble::testing {
namespace {

// A model between other bytes, as an asset lies in an Android package.
class Package {
 public:
  Package(std::span<const std::byte> model, size_t offset) : offset_(offset), size_(model.size()) {
    content_.assign(offset, 'a');
    content_.append(reinterpret_cast<const char*>(model.data()), model.size());
    content_.append(5000, 'z');
    restore();
    descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  }
  Package(const Package&) = delete;
  Package& operator=(const Package&) = delete;
  ~Package() {
    thimble_unmap(&mapping);
    close(descriptor);
  }

  void restore() const { std::ofstream(path, std::ios::binary) << content_; }
  Status map(uint64_t offset, uint64_t size) {
    thimble_unmap(&mapping);
    return Status::of(thimble_map_descriptor, descriptor, offset, size, &mapping);
  }
  std::span<const std::byte> map_model() {
    check(map(offset_, size_));
    return {static_cast<const std::byte*>(mapping.data), mapping.size};
  }

  TempFolder folder;
  Path path = folder / "app.apk";
  int descriptor = -1;
  thimble_mapping mapping{};

 private:
  size_t offset_, size_;
  std::string content_;
};

}  // namespace

TEST_CASE("a model at any offset of a file gives a cold run's reply, or fails while it is cut") {
  const auto whole = write_model(*seeded_draft({}));
  const Options options = options_for(64);
  core::Random random(1);
  const std::vector<Token> prompt = random_tokens(20, random);
  const Outcome cold = run_cold(*open_bytes(whole), options, prompt, greedy(5));

  std::vector<size_t> offsets = {0, 1, 4, 8, 4088, 4096, 4100, 65536 + 64};
  for (int i = 0; i < 4 * test_scale(); ++i) offsets.push_back(size_t{4} * below(5000, random));
  for (const size_t offset : offsets) {
    CAPTURE(offset);
    Package package(whole, offset);
    lseek(package.descriptor, 7, SEEK_SET);
    const auto bytes = package.map_model();
    CHECK(std::ranges::equal(bytes, whole));
    Model model;
    check(model.open(bytes));
    check(model.verify());
    CHECK(lseek(package.descriptor, 0, SEEK_CUR) == 7);
    close(std::exchange(package.descriptor, -1));

    Plan plan;
    check(model.plan(options, plan));
    posix::Mapping arena;
    check(arena.map_arena(plan.arena_bytes, false));
    Pool pool;
    Session session;
    check(pool.create(model, options, arena.bytes()));
    check(session.open(pool));
    CHECK(run(session, prompt, greedy(5)).equals(cold));

    std::filesystem::resize_file(package.path, below(offset + whole.size() / 2, random));
    check(session.start(prompt, greedy(5)));
    Step step;
    const bool is_a_copy = offset % 8 != 0;
    CHECK(session.run(step).status == (is_a_copy ? THIMBLE_OK : THIMBLE_DAMAGED));
    package.restore();
    CHECK(run(session, prompt, greedy(5)).equals(cold));
  }
}

TEST_CASE("a cut that comes between two counts is read as zeros, and then mended") {
  const std::vector<std::byte> ones(100'000, std::byte{1});
  Package package(ones, 5000);
  const auto bytes = package.map_model();
  const uint64_t changes = core::count_file_changes(bytes.data());
  std::filesystem::resize_file(package.path, 10);
  CHECK(bytes.back() == std::byte{0});
  package.restore();
  CHECK(core::count_file_changes(bytes.data()) != changes);
  CHECK(std::ranges::equal(bytes, ones));
}

TEST_CASE("a part that the file does not have is refused") {
  Package package({}, 100);
  const uint64_t size = std::filesystem::file_size(package.path);
  CHECK(package.map(size + 1, 0).status == THIMBLE_INVALID_ARGUMENT);
  CHECK(package.map(8, size - 7).status == THIMBLE_INVALID_ARGUMENT);
  CHECK(package.map(8, THIMBLE_TO_END - 1).status == THIMBLE_INVALID_ARGUMENT);
  CHECK(package.mapping.data == nullptr);
  check(package.map(8, THIMBLE_TO_END));
  CHECK(package.mapping.size == size - 8);
  check(package.map(size, THIMBLE_TO_END));
  CHECK(package.mapping.size == 0);
  thimble_mapping none{};
  CHECK(thimble_map_descriptor(-1, 0, 1, &none, nullptr) == THIMBLE_SYSTEM);
}

TEST_CASE("tokenizing in scratch memory gives what a pool gives") {
  // U+1D160 takes three times its bytes once it is normalised.
  const std::array pieces = {"Hello",      " world", "  ",   "\n", "e\u0301",
                             "\U0001D160", "日本",   "1234", "'s", "<|im_start|>"};
  core::Random random(3);
  for (const char* name : {"llama", "qwen2", "gemma3"}) {
    const HostedModel& model = fixture_model(name);
    const HostedSession hosted(model, options_for(128));
    for (int round = 0; round < 50 * test_scale(); ++round) {
      std::string text;
      for (auto left = below(8, random); left > 0; --left) {
        text += pieces[below(pieces.size(), random)];
      }
      CAPTURE(text);
      std::vector<Token> expected(512);
      size_t count = 0;
      check(hosted.pool.tokenize(text, expected, count));
      expected.resize(count);

      uint64_t bytes = 0;
      check(Status::of(thimble_plan_tokenize, model.api().get(), text.size(), &bytes));
      posix::Mapping scratch;
      check(scratch.map_arena(bytes, false));
      std::vector<Token> tokens(count);
      const auto tokenize = [&](size_t scratch_bytes, size_t capacity) {
        return thimble_model_tokenize(model.api().get(), text.data(), text.size(),
                                      scratch.bytes().data(), scratch_bytes, tokens.data(),
                                      capacity, &count, nullptr);
      };
      CHECK(tokenize(bytes, tokens.size()) == THIMBLE_OK);
      CHECK(tokens == expected);
      if (tokens.empty()) continue;
      CHECK(tokenize(bytes - 1, tokens.size()) == THIMBLE_BUFFER_TOO_SMALL);
      CHECK(tokenize(bytes, tokens.size() - 1) == THIMBLE_BUFFER_TOO_SMALL);
      CHECK(count == expected.size());
    }
  }
}

}  // namespace thimble::testing
