// How many threads are worth starting on this machine.
#pragma once

#include <cstdint>
#include <vector>

#include "tools/util/files.hpp"

namespace thimble::tools {

// More seldom add memory bandwidth.
inline constexpr uint32_t kMostDefaultThreads = 8;

// A layer of a very narrow model takes only microseconds, which leaves threads little to share. And
// each adds about 30 KiB to an arena that is meant to be tiny.
constexpr uint32_t most_default_threads(uint32_t hidden_size) {
  return hidden_size < 128 ? 1 : kMostDefaultThreads;
}

// One for each fast processor that this process may use, within its cgroup's quota and that limit.
// Every step waits for its slowest thread, so one on a slow core,
// or one that is throttled, costs more than it adds.
uint32_t default_thread_count();

// The same for these processors, by the /proc and /sys that are under `root`.
uint32_t thread_count_for(const std::vector<uint32_t>& processors, const Path& root);

}  // namespace thimble::tools
