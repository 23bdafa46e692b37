#include "tools/util/scratch_file.hpp"

#include <unistd.h>

#include <cstdlib>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// Repeats a pread or a pwrite until all is moved. Returns 0 or an errno.
template <typename Byte, typename Move>
int move_all(int descriptor, uint64_t offset, std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t moved = move(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return moved < 0 ? errno : EIO;
    bytes = bytes.subspan(static_cast<size_t>(moved));
    offset += static_cast<uint64_t>(moved);
  }
  return 0;
}

}  // namespace

ScratchFile::ScratchFile(const Path& beside) {
  const Path folder =
      std::filesystem::weakly_canonical(std::filesystem::absolute(beside)).parent_path();
  std::string name = (folder / ".thimble-XXXXXX").string();
  subject_ = "cannot use a scratch file in " + folder.string();
  descriptor_ = mkstemp(name.data());
  check_errno(descriptor_ < 0 ? errno : 0, subject_);
  unlink(name.c_str());
}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  check_errno(move_all(descriptor_, offset, bytes, pwrite), subject_);
}

std::vector<std::byte> ScratchFile::read_at(uint64_t offset, size_t size) const {
  std::vector<std::byte> bytes(size);
  check_errno(move_all(descriptor_, offset, std::span(bytes), pread), subject_);
  return bytes;
}

}  // namespace thimble::tools
