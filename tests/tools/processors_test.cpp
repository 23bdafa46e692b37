#include "tools/util/processors.hpp"

#include <doctest/doctest.h>

#include <map>

#include "tests/support/models.hpp"

namespace thimble::testing {
namespace {

// For a machine with eight processors and these files.
uint32_t threads_with(const std::map<std::string, std::string>& files,
                      const std::vector<uint32_t>& allowed = {0, 1, 2, 3, 4, 5, 6, 7}) {
  const TempFolder root;
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    put_file(root / name, content + '\n');
  }
  return tools::thread_count_for(allowed, root / "");
}

}  // namespace

TEST_CASE("the default thread count keeps within the quota of a cgroup and of its parents") {
  const auto under = [](const char* parent, const char* own) {
    return threads_with({{"proc/self/cgroup", "0::/system.slice/kiosk.service"},
                         {"sys/fs/cgroup/system.slice/cpu.max", parent},
                         {"sys/fs/cgroup/system.slice/kiosk.service/cpu.max", own}});
  };
  CHECK(threads_with({}) == 8);
  CHECK(under("max 100000", "max 100000") == 8);
  CHECK(under("max 100000", "250000 100000") == 2);
  CHECK(under("300000 100000", "6400000 100000") == 3);
  CHECK(under("max 100000", "10000 100000") == 1);
  // In a container the group's own folder is the root of the mount.
  CHECK(threads_with({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000"},
                      {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}) == 4);
}

TEST_CASE("the default thread count leaves out slow cores, unless they are all that is allowed") {
  std::map<std::string, std::string> phone;
  for (const int core : {0, 1, 2, 3, 4, 5, 6, 7}) {
    const char* big = core == 7 ? "1024" : "850";
    phone[tools::join("sys/devices/system/cpu/cpu", core, "/cpu_capacity")] =
        core < 4 ? "400" : big;
  }
  CHECK(threads_with(phone) == 4);
  CHECK(threads_with(phone, {0, 1, 2}) == 3);
  CHECK(threads_with({{"sys/devices/cpu_atom/cpus", "2-5,7"}}) == 3);
}

}  // namespace thimble::testing
