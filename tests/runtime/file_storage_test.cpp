// The linker sends the library's pwrite, fsync and rename through the functions here, which keep
// track of what a power cut could still undo.
#include <doctest/doctest.h>
#include <sys/stat.h>

#include <functional>

#include "tests/support/storage.hpp"

namespace {

enum class SystemCall : uint8_t { kWrite, kSyncFile, kRename, kSyncFolder };

// Returns an errno to fail the call with, or 0.
std::function<int(SystemCall)> before_call;

bool fails(SystemCall call) {
  errno = before_call ? before_call(call) : 0;
  return errno != 0;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {
ssize_t __real_pwrite64(int descriptor, const void* data, size_t size, off64_t offset);
int __real_fsync(int descriptor);
int __real_rename(const char* from, const char* to);

ssize_t __wrap_pwrite64(int descriptor, const void* data, size_t size, off64_t offset) {
  // A write may be short.
  if (before_call) size = std::min<size_t>(size, 3000);
  return fails(SystemCall::kWrite) ? -1 : __real_pwrite64(descriptor, data, size, offset);
}
int __wrap_fsync(int descriptor) {
  struct stat facts {};
  fstat(descriptor, &facts);
  return fails(S_ISDIR(facts.st_mode) ? SystemCall::kSyncFolder : SystemCall::kSyncFile)
             ? -1
             : __real_fsync(descriptor);
}
int __wrap_rename(const char* from, const char* to) {
  return fails(SystemCall::kRename) ? -1 : __real_rename(from, to);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)

namespace thimble::testing {

TEST_CASE(
    "a file is the old one or the synced new one at every call of a save, and if the call fails") {
  const auto model = seeded_model();
  core::Random random(1);
  const TempFolder folder;
  const Path path = folder / "cache";
  const auto text_of_file = [&](const std::vector<Token>& prompt) {
    const auto bytes = prefix_of(*model, options_for(96), prompt);
    return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  const auto prompt = random_tokens(70, random);
  const std::string old = text_of_file(random_tokens(40, random));
  const std::string expected = text_of_file(prompt);

  for (size_t failing = 0;; ++failing) {
    put_file(path, old);
    put_file(folder / "cache.partial", old + std::string(100000, 'x'));  // as a crash leaves it
    const tools::FileStorage storage(path);
    const HostedSession hosted(*model, options_for(96));
    check(hosted.pool.attach(storage.get()));
    hosted.prefill(prompt);

    std::vector<SystemCall> calls;
    before_call = [&](SystemCall call) {
      CHECK(tools::read_bytes(path) == (call == SystemCall::kSyncFolder ? expected : old));
      calls.push_back(call);
      return calls.size() == failing + 1 ? ENOSPC : 0;
    };
    thimble_save_state state = THIMBLE_SAVE_RUNNING;
    const Status status = hosted.pool.save(storage.get(), hosted.session.get(), state);
    before_call = nullptr;

    CHECK(tools::read_bytes(path) == (calls.back() == SystemCall::kSyncFolder ? expected : old));
    CHECK_FALSE(std::filesystem::exists(folder / "cache.partial"));
    CHECK(hosted.prefill(prompt).reused_tokens == 69);
    if (!status.ok()) {
      CHECK(status.needed == ENOSPC);
      continue;
    }
    REQUIRE(calls.size() > 6);
    CHECK(failing == calls.size());
    CHECK(std::ranges::equal(std::span(calls).last(4),
                             std::array{SystemCall::kWrite, SystemCall::kSyncFile,
                                        SystemCall::kRename, SystemCall::kSyncFolder}));
    break;
  }
}

TEST_CASE("a write follows a link, keeps the file's mode, and never replaces a folder or a pipe") {
  namespace fs = std::filesystem;
  const TempFolder folder;
  put_file(folder / "real", "old");
  fs::permissions(folder / "real", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real", folder / "link");
  put_file(folder / "link", "new");
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(tools::read_bytes(folder / "real") == "new");
  CHECK(fs::status(folder / "real").permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));

  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  for (const Path& path : {folder / "pipe", folder / ""}) {
    CHECK_THROWS_AS(put_file(path, "x"), tools::Failure);
    CHECK_THROWS_AS(tools::FileStorage{path}, tools::Failure);
  }
}

}  // namespace thimble::testing
