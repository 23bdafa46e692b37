#pragma once

#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

#include "runtime/base/status.hpp"
#include "runtime/thimble_posix.h"

namespace thimble::posix {

inline core::Status system_error(const char* detail, int number = errno) {
  return {THIMBLE_SYSTEM, detail, static_cast<uint64_t>(number)};
}

// Owns a mapped range, which may be empty. A mapped file is watched, by file_watch.hpp.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : range_(other.release()) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping() { thimble_unmap(&range_); }

  core::Status map_file(const char* path);
  core::Status map_descriptor(int descriptor);
  core::Status map_arena(uint64_t size, bool lock);

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(range_.data), range_.size};
  }
  thimble_mapping release() { return std::exchange(range_, {}); }

 private:
  core::Status map(uint64_t size, int protection, int flags, int descriptor);
  core::Status copy_tables() const;

  thimble_mapping range_{};
};

}  // namespace thimble::posix
