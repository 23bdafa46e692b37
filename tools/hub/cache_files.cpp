#include "tools/hub/cache_files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "codecs/checksum.hpp"
#include "tools/util/failure.hpp"
#include "tools/util/format.hpp"
#include "tools/util/observer.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

namespace fs = std::filesystem;

bool is_real_folder(const Path& path) { return fs::is_directory(fs::symlink_status(path)); }

}  // namespace

std::string short_hash(std::string_view text) {
  return hex(core::checksum(std::as_bytes(std::span(text))), 16);
}

std::string read_if_present(const Path& path) {
  std::error_code out_of_reach;
  return fs::is_regular_file(path, out_of_reach) ? read_bytes(path) : "";
}

void write_in_folder(const Path& path, std::string_view content) {
  if (read_if_present(path) == content) return;
  fs::create_directories(path.parent_path());
  write_file(path, posix::kCacheOutput, content);
}

void write_if_possible(const Path& path, std::string_view content) {
  try {
    write_in_folder(path, content);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
  }
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code no_folder;
  std::vector<Path> entries(fs::directory_iterator(folder, no_folder), {});
  std::ranges::sort(entries);
  return entries;
}

std::vector<Path> files_under(const Path& folder) {
  std::vector<Path> files;
  for (const Path& entry : entries_of(folder)) {
    const std::vector<Path> more = is_real_folder(entry) ? files_under(entry) : std::vector{entry};
    files.insert(files.end(), more.begin(), more.end());
  }
  return files;
}

void remove_empty_folders(const Path& folder) {
  if (!is_real_folder(folder)) return;
  for (const Path& entry : entries_of(folder)) remove_empty_folders(entry);
  std::error_code not_empty;
  fs::remove(folder, not_empty);
}

uint64_t size_if_present(const Path& path) {
  std::error_code absent;
  const uint64_t size = fs::file_size(path, absent);
  return absent ? 0 : size;
}

FolderLock::FolderLock(const Path& folder)
    : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  if (descriptor_ < 0 || flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
  note(join("waiting for another download into ", folder.string()));
  if (posix::lock_file(descriptor_, is_cancelled) != ECANCELED) return;
  close(descriptor_);
  throw Cancelled();
}

FolderLock::~FolderLock() {
  if (descriptor_ < 0) return;
  // A child that was forked meanwhile would keep the lock alive.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace thimble::tools
