#include "tools/util/processors.hpp"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <numeric>
#include <thread>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// The least fraction of the fastest core's speed that a fast core has. Arm's little cores have
// about half of it, and its middle ones 0.8.
constexpr double kLeastSpeed = 0.65;

// 0 if the file is missing or holds something else, such as "max".
double number_in(const Path& file) {
  double number = 0;
  std::ifstream(file) >> number;
  return number;
}

// The cgroup's quota, in processors. It is not positive if the group sets no limit.
double quota_of(const Path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    quota = number_in(group / "cpu.cfs_quota_us");
    period = number_in(group / "cpu.cfs_period_us");
  }
  return period > 0 ? quota / period : 0;
}

// The tightest limit of this process's groups and their parents, in either version of cgroups.
double least_quota(const Path& root) {
  double least = kMostDefaultThreads;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "NUMBER:CONTROLLERS:PATH". Version 2 names no controllers.
  for (std::string number, controllers, path;
       getline(getline(getline(groups, number, ':'), controllers, ':'), path);) {
    const bool is_version_1 = join(',', controllers, ',').find(",cpu,") != std::string::npos;
    if (!is_version_1 && !controllers.empty()) continue;
    const Path mount = root / "sys/fs/cgroup" / (is_version_1 ? "cpu" : "");
    for (Path group = Path(path).relative_path();; group = group.parent_path()) {
      if (const double quota = quota_of(mount / group); quota > 0) least = std::min(least, quota);
      if (group.empty()) break;
    }
  }
  return least;
}

// The file holds a list such as "0-3,8".
bool is_listed(const Path& file, uint32_t processor) {
  std::ifstream list(file);
  for (uint32_t first = 0; list >> first; list.ignore()) {
    uint32_t last = first;
    if (list.peek() == '-') list.ignore() >> last;
    if (processor >= first && processor <= last) return true;
  }
  return false;
}

// Only the ratios between speeds mean anything. Arm's kernels rate each core, and Intel's list the
// efficient ones.
double speed_of(uint32_t processor, const Path& root) {
  const Path devices = root / "sys/devices";
  const double rated = number_in(devices / "system/cpu" / join("cpu", processor) / "cpu_capacity");
  return std::max(rated, 1.0) * (is_listed(devices / "cpu_atom/cpus", processor) ? 0.5 : 1);
}

std::vector<uint32_t> allowed_processors() {
  std::vector<uint32_t> processors;
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (uint32_t i = 0; i < CPU_SETSIZE; ++i) {
      if (CPU_ISSET(i, &allowed)) processors.push_back(i);
    }
    return processors;
  }
#endif
  processors.resize(std::thread::hardware_concurrency());
  std::iota(processors.begin(), processors.end(), 0);
  return processors;
}

}  // namespace

uint32_t thread_count_for(const std::vector<uint32_t>& processors, const Path& root) {
  if (processors.empty()) return 1;
  std::vector<double> speeds(processors.size());
  std::ranges::transform(processors, speeds.begin(), [&](uint32_t i) { return speed_of(i, root); });
  const double least = kLeastSpeed * std::ranges::max(speeds);
  const auto fast = std::ranges::count_if(speeds, [&](double speed) { return speed >= least; });
  return std::clamp(static_cast<uint32_t>(least_quota(root)), 1U, static_cast<uint32_t>(fast));
}

uint32_t default_thread_count() {
  static const uint32_t count = thread_count_for(allowed_processors(), "/");
  return count;
}

}  // namespace thimble::tools
