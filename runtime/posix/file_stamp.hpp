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

  // A file's times advance in ticks, so a second write within one tick leaves the same stamp. They
  // are also set only as a write begins. This waits until the stamp's tick is over, and any write
  // to the file has ended. A later change to its bytes then gives another stamp.
  void settle(int descriptor) const;
  void settle(const char* path) const;
};

}  // namespace thimble::posix
