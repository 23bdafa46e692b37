#include <doctest/doctest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "runtime/base/tasks.hpp"
#include "runtime/thimble_posix.h"
#include "tests/support/seeded.hpp"

namespace thimble::core {
namespace {

struct Threads {
  explicit Threads(uint32_t count) {
    REQUIRE(thimble_threads_create(count, &handle, nullptr) == THIMBLE_OK);
    thimble_options options{};
    thimble_threads_use(handle, &options);
    tasks = {options.threads, options.run_tasks, options.run_tasks_user};
  }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { thimble_threads_destroy(handle); }

  thimble_threads* handle = nullptr;
  Tasks tasks;
};

// Patient enough for any machine: it bounds a hang, and measures nothing.
template <typename Condition>
bool comes_true(Condition condition) {
  for (int attempt = 0; attempt < 6000 && !condition(); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return condition();
}

}  // namespace

TEST_SUITE_BEGIN("threads");

TEST_CASE("every task runs once, and no two at a time as one worker") {
  Random random(1);
  for (const uint32_t count : {2U, 3U, 7U}) {
    const Threads threads(count);
    std::vector<std::atomic<int>> busy(count);
    std::atomic<int> clashes = 0;
    int miscounts = 0;
    for (int job = 0; job < 2000 * testing::test_scale(); ++job) {
      std::vector<int> runs(testing::below(20, random));
      threads.tasks.run(static_cast<uint32_t>(runs.size()), [&](uint32_t index, uint32_t worker) {
        clashes += busy.at(worker)++;
        ++runs.at(index);
        --busy[worker];
      });
      miscounts += std::ranges::all_of(runs, [](int n) { return n == 1; }) ? 0 : 1;
    }
    CHECK(clashes == 0);
    CHECK(miscounts == 0);
  }
}

TEST_CASE("a split in twos covers every item once, with at most one odd range for each thread") {
  for (const uint32_t count : {1U, 2U, 3U, 7U}) {
    const Threads threads(count);
    for (uint32_t size = 0; size < 100; ++size) {
      std::vector<int> runs(size);
      std::atomic<uint32_t> odd = 0;
      threads.tasks.split_in_twos({5, 5 + size}, 1 + size % 8, [&](Range range, uint32_t) {
        for (uint32_t item = range.begin; item < range.end; ++item) ++runs.at(item - 5);
        odd += range.size() % 2;
      });
      CHECK(runs == std::vector<int>(size, 1));
      CHECK(odd <= count);
    }
  }
}

TEST_CASE("a thread that is held up leaves the rest of its share to the others") {
  const Threads threads(2);
  for (const uint32_t held : {0U, 5U}) {
    std::atomic<uint32_t> done = 0;
    bool others_finished = false;
    threads.tasks.run(10, [&](uint32_t index, uint32_t) {
      if (index == held) others_finished = comes_true([&] { return done == 9; });
      ++done;
    });
    CHECK(others_finished);
  }
}

#if defined(__linux__)
TEST_CASE("idle threads go to sleep, and wake for the next job") {
  const auto others_sleep = [] {
    return std::ranges::all_of(std::filesystem::directory_iterator("/proc/self/task"),
                               [](const auto& task) {
                                 std::string line;
                                 std::getline(std::ifstream(task.path() / "stat"), line);
                                 return task.path().filename() == std::to_string(getpid()) ||
                                        line.find(") R ") == std::string::npos;
                               });
  };
  const Threads threads(3);
  for (int round = 0; round < 2; ++round) {
    std::atomic<uint32_t> arrived = 0;
    std::atomic<uint32_t> met = 0;
    threads.tasks.run(3, [&](uint32_t, uint32_t) {
      ++arrived;
      met += comes_true([&] { return arrived == 3; }) ? 1 : 0;
    });
    CHECK(met == 3);
    CHECK(comes_true(others_sleep));
  }
}
#endif

TEST_SUITE_END();

}  // namespace thimble::core
