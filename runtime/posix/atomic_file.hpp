// The one way to write a file. It writes PATH.partial and renames it over PATH, so that PATH is
// always a whole file, and it never replaces a file of another kind.
//
// The partial file has a fixed name, so a crash leaves at most one and the next writer removes it.
// A lock on it makes writers take turns. Methods return 0 or an errno, which is EEXIST if the
// file at PATH may not be replaced.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "runtime/posix/output_kind.hpp"

namespace thimble::posix {

// Who may read the finished file. Until then only its owner may.
enum class Readers : uint8_t { kAsBefore, kOwner };

// Is asked during a wait, several times a second. Null never gives up.
using GivesUp = bool (*)();

// Waits for an exclusive flock. Returns ECANCELED if it gives up.
[[nodiscard]] int lock_file(int descriptor, GivesUp gives_up);

class AtomicFile {
 public:
  AtomicFile() = default;
  explicit AtomicFile(GivesUp gives_up) : gives_up_(gives_up) {}
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile() { abort(); }

  // With `resume`, what an earlier writer left is kept, and is left again by `abort`.
  [[nodiscard]] int begin(const std::string& path, const OutputKind& kind, bool resume = false);
  [[nodiscard]] int write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  [[nodiscard]] int commit(Readers readers = Readers::kAsBefore);
  void abort();

  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  [[nodiscard]] int check_target() const;
  [[nodiscard]] int lock_partial(bool& is_new);
  [[nodiscard]] int open_partial();
  void unlock();

  GivesUp gives_up_ = nullptr;  // on waiting for another writer
  std::string path_;
  std::string partial_;
  OutputKind kind_{};
  int descriptor_ = -1;
  bool resume_ = false;
};

}  // namespace thimble::posix
