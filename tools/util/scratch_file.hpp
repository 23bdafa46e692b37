// Room on disk for what would take too much memory. The file has no name, so it is gone when the
// program ends, however that happens.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/util/files.hpp"

namespace thimble::tools {

class ScratchFile {
 public:
  // It lies in the folder of this path, since the system's temporary folder may be in memory.
  explicit ScratchFile(const Path& beside);
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();

  // Several threads may call these at once.
  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  [[nodiscard]] std::vector<std::byte> read_at(uint64_t offset, size_t size) const;

 private:
  std::string subject_;
  int descriptor_;
};

}  // namespace thimble::tools
