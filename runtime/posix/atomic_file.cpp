#include "runtime/posix/atomic_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdio>
#include <mutex>
#include <thread>

namespace thimble::posix {
namespace {

constexpr mode_t kOwnerOnly = 0600;
constexpr int kMostLinks = 40;
constexpr int kMostPartialNames = 9;

// The result ends with a slash, or is empty for the working folder.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// A link is followed and not replaced, even if what it names does not exist yet.
int follow_links(std::string& path) {
  std::array<char, PATH_MAX> buffer{};
  for (int link = 0; link < kMostLinks; ++link) {
    const ssize_t size = readlink(path.c_str(), buffer.data(), buffer.size());
    if (size <= 0) return 0;
    path = buffer[0] == '/' ? "" : folder_of(path);
    path.append(buffer.data(), static_cast<size_t>(size));
  }
  return ELOOP;
}

int sync_to_disk(int descriptor) {
#if defined(F_FULLFSYNC)
  // On macOS fsync leaves the data in the drive's own cache. Not every file system has this.
  if (fcntl(descriptor, F_FULLFSYNC) == 0) return 0;
#endif
  return fsync(descriptor) == 0 ? 0 : errno;
}

int sync_folder_of(const std::string& path) {
  const int descriptor = open((folder_of(path) + '.').c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  const int result = sync_to_disk(descriptor);
  close(descriptor);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  return result == EINVAL ? 0 : result;
}

// The mode of the file at `path`, or else the mode that a new file would get.
mode_t mode_for(const std::string& path) {
  struct stat old {};
  if (stat(path.c_str(), &old) == 0) return old.st_mode & 0777U;
  // The mask can be read only by setting it. A strict one harms no other thread meanwhile.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const mode_t mask = umask(077);
  umask(mask);
  return 0666U & ~mask;
}

}  // namespace

int lock_file(int descriptor, GivesUp gives_up) {
  while (flock(descriptor, gives_up == nullptr ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
    if (errno == EINTR) continue;
    if (errno != EWOULDBLOCK || gives_up == nullptr) return errno;
    if (gives_up()) return ECANCELED;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return 0;
}

int AtomicFile::check_target() const {
  const core::Status status = check_replaceable(path_, kind_);
  if (status.ok()) return 0;
  return status.code == THIMBLE_SYSTEM ? static_cast<int>(status.needed) : EEXIST;
}

int AtomicFile::lock_partial(bool& is_new) {
  constexpr int kFlags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
  while (true) {
    int opened = open(partial_.c_str(), kFlags | O_CREAT | O_EXCL, kOwnerOnly);
    is_new = opened >= 0;
    if (!is_new && errno != EEXIST) return errno;
    if (!is_new) opened = open(partial_.c_str(), kFlags);
    if (opened < 0 && errno == ENOENT) continue;
    if (opened < 0) return EEXIST;
    struct stat held {};
    struct stat named {};
    int failure = lock_file(opened, gives_up_);
    if (failure == 0 && fstat(opened, &held) != 0) failure = errno;
    // The writer whose lock this one waited for may have renamed or removed the partial file.
    if (failure == 0 && stat(partial_.c_str(), &named) == 0 && named.st_ino == held.st_ino) {
      descriptor_ = opened;
      return 0;
    }
    close(opened);
    if (failure != 0) return failure;
  }
}

// Returns EEXIST if a file of somebody else's has the partial file's name.
int AtomicFile::open_partial() {
  for (bool is_new = false;;) {
    if (const int failure = lock_partial(is_new)) return failure;
    if (is_new || resume_) return 0;
    // A leftover is removed and not emptied, since it may have another name or an open reader.
    const bool is_removed = is_leftover(descriptor_, kind_) && unlink(partial_.c_str()) == 0;
    unlock();
    if (!is_removed) return EEXIST;
  }
}

int AtomicFile::begin(const std::string& path, const OutputKind& kind, bool resume) {
  abort();
  path_ = path;
  kind_ = kind;
  resume_ = resume;
  if (const int failure = follow_links(path_)) return failure;
  if (const int failure = check_target()) return failure;
  int failure = EEXIST;
  for (int number = 1; failure == EEXIST && number <= kMostPartialNames; ++number) {
    partial_ = path_ + (number == 1 ? "" : '.' + std::to_string(number)) + ".partial";
    failure = open_partial();
  }
  return failure;
}

int AtomicFile::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written == 0 ? ENOSPC : errno;
    bytes = bytes.subspan(static_cast<size_t>(written));
    offset += static_cast<uint64_t>(written);
  }
  return 0;
}

int AtomicFile::commit(Readers readers) {
  // Not all file systems have modes.
  fchmod(descriptor_, readers == Readers::kOwner ? kOwnerOnly : mode_for(path_));
  if (const int failure = sync_to_disk(descriptor_)) return failure;
  // Another file may have taken the name since `begin`.
  if (const int failure = check_target()) return failure;
  if (std::rename(partial_.c_str(), path_.c_str()) != 0) return errno;
  unlock();
  return sync_folder_of(path_);
}

void AtomicFile::abort() {
  if (descriptor_ < 0) return;
  if (!resume_ || lseek(descriptor_, 0, SEEK_END) == 0) unlink(partial_.c_str());
  unlock();
}

void AtomicFile::unlock() {
  // A mapping of the file would keep the lock alive after the descriptor is closed.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
  descriptor_ = -1;
}

}  // namespace thimble::posix
