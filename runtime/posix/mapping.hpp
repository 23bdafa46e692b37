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
// It uses only the C API, so that a program with both shared libraries has one list of watches.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept : range_(std::exchange(other.range_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(range_, other.range_);
    return *this;
  }
  ~Mapping() { thimble_unmap(&range_); }

  core::Status map_file(const char* path) { return replace(thimble_map_file, path); }
  core::Status map_descriptor(int descriptor) {
    return replace(thimble_map_descriptor, descriptor, uint64_t{0}, THIMBLE_TO_END);
  }
  core::Status map_arena(uint64_t size, bool lock) {
    return replace(thimble_map_arena, size, lock);
  }

  [[nodiscard]] std::span<std::byte> bytes() const {
    return {static_cast<std::byte*>(range_.data), range_.size};
  }

 private:
  template <typename Map, typename... Arguments>
  core::Status replace(Map map, Arguments... arguments) {
    thimble_unmap(&range_);
    thimble_error error{};
    map(arguments..., &range_, &error);
    return {error.status, error.detail, error.needed, error.available};
  }

  thimble_mapping range_{};
};

}  // namespace thimble::posix
