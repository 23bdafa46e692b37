// How every command writes a file: atomically, and never over an input or a file of another kind.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runtime/posix/atomic_file.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

using posix::OutputKind;

// Throws unless an output of this kind may be written there. Call it before any long work.
void check_output(const Path& path, const OutputKind& kind);

// An AtomicFile that throws.
class OutputFile {
 public:
  OutputFile(const Path& path, const OutputKind& kind, bool resume = false);

  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  [[nodiscard]] uint64_t size() const;
  void clear() const;
  // What has been written so far.
  [[nodiscard]] posix::Mapping map() const;
  // Writing leaves it cached in small pages. Read back by a mapping, it can have huge ones.
  void drop_from_cache() const;
  void commit(posix::Readers readers = posix::Readers::kAsBefore);

 private:
  std::string subject_;
  posix::AtomicFile file_;
};

void write_file(const Path& path, const OutputKind& kind, std::span<const std::byte> content);
void write_file(const Path& path, const OutputKind& kind, std::string_view content);

}  // namespace thimble::tools
