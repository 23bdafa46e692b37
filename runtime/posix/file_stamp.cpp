#include "runtime/posix/file_stamp.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <thread>
#include <tuple>

namespace thimble::posix {
namespace {

constexpr int64_t kSecondNs = 1'000'000'000;
// The slowest kernels tick a hundred times a second, and FAT counts in twos of seconds.
constexpr int64_t kTickNs = 12'000'000;
constexpr int64_t kCoarseTickNs = 2 * kSecondNs + kTickNs;

int64_t in_ns(const timespec& time) { return time.tv_sec * kSecondNs + time.tv_nsec; }

FileStamp stamp_of(const struct stat& facts) {
  FileStamp stamp{static_cast<uint64_t>(facts.st_dev), facts.st_ino, facts.st_size};
#if defined(__APPLE__)
  stamp.modified_ns = in_ns(facts.st_mtimespec);
  stamp.changed_ns = in_ns(facts.st_ctimespec);
#else
  stamp.modified_ns = in_ns(facts.st_mtim);
  stamp.changed_ns = in_ns(facts.st_ctim);
#endif
  return stamp;
}

// Both calls wait for the lock that a write holds: the seek on ext4 and tmpfs, and the read on file
// systems that keep reads and writes apart, as POSIX asks.
void wait_for_writes(int descriptor) {
#if defined(SEEK_DATA)
  // The position is shared with the descriptor that thimble_map_descriptor was given.
  const off_t position = lseek(descriptor, 0, SEEK_CUR);
  lseek(descriptor, 0, SEEK_DATA);
  lseek(descriptor, position, SEEK_SET);
#endif
  char first = 0;
  std::ignore = pread(descriptor, &first, 1, 0);
}

}  // namespace

FileStamp FileStamp::of_path(const char* path) {
  struct stat facts {};
  return stat(path, &facts) == 0 ? stamp_of(facts) : FileStamp{};
}

FileStamp FileStamp::of_descriptor(int descriptor) {
  struct stat facts {};
  return fstat(descriptor, &facts) == 0 ? stamp_of(facts) : FileStamp{};
}

void FileStamp::settle(int descriptor) const {
  using std::chrono::nanoseconds;
  const nanoseconds tick(changed_ns % kSecondNs == 0 ? kCoarseTickNs : kTickNs);
  const auto age = std::chrono::system_clock::now().time_since_epoch() - nanoseconds(changed_ns);
  // A time far in the future is that of a clock which has been set back since.
  if (age > -tick && age < tick) std::this_thread::sleep_for(tick - age);
  if (descriptor >= 0) wait_for_writes(descriptor);
}

void FileStamp::settle(const char* path) const {
  // Opening a FIFO or a device could disturb it.
  struct stat facts {};
  const bool is_regular = stat(path, &facts) == 0 && S_ISREG(facts.st_mode);
  const int descriptor = is_regular ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  settle(descriptor);
  if (descriptor >= 0) close(descriptor);
}

}  // namespace thimble::posix
