// What the file system says of a file, which differs once the file is written or replaced.
#pragma once

#include <cstdint>

namespace thimble::posix {

// All zero if there is no such file.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;  // unlike the last, no program can set it back

  static FileStamp of_path(const char* path);
  static FileStamp of_descriptor(int descriptor);

  bool operator==(const FileStamp&) const = default;
  [[nodiscard]] bool exists() const { return *this != FileStamp{}; }
  [[nodiscard]] bool is_same_file(const FileStamp& other) const {
    return exists() && device == other.device && inode == other.inode;
  }

  // A file's times advance in ticks, so a second write within one tick leaves the same stamp. This
  // sleeps until the tick of the last write is over; any later write then gives another stamp.
  void settle() const;
};

}  // namespace thimble::posix
