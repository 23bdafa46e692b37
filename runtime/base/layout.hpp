// Deals out an arena. Planning and construction run the same code over it, so they cannot disagree:
// a layout with no buffer only counts.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "codecs/numeric.hpp"
#include "runtime/base/guards.hpp"
#include "runtime/thimble.h"

namespace thimble::core {

// A type that holds pointers declares kPlannedBytes, which is counted in place of its size, so
// that a plan is the same on 32- and 64-bit targets.
template <typename T>
constexpr uint64_t planned_bytes() {
  if constexpr (requires { T::kPlannedBytes; }) {
    static_assert(sizeof(T) <= T::kPlannedBytes);
    return T::kPlannedBytes;
  } else {
    return sizeof(T);
  }
}

class Layout {
 public:
  Layout() = default;
  explicit Layout(std::byte* base) : base_(base) {}

  // The part is uninitialised and 64-byte aligned. It is empty if the layout only counts.
  template <typename T>
  std::span<T> take(uint64_t count) {
    static_assert(std::is_trivially_destructible_v<T> && alignof(T) <= THIMBLE_ARENA_ALIGNMENT);
    const uint64_t offset = used_;
    used_ += round_up<uint64_t>(count * planned_bytes<T>(), THIMBLE_ARENA_ALIGNMENT);
    used_ += kGuardBytes;
    if (base_ == nullptr) return {};
    guards_.add(base_ + offset + count * sizeof(T), base_ + used_);
    return {reinterpret_cast<T*>(base_ + offset), static_cast<size_t>(count)};
  }

  // Gives the same memory to each of several users, which never need it at the same time. A build
  // with guards keeps them apart, since one user's gap would be another's data.
  template <typename... Users>
  void overlay(Users... users) {
    const uint64_t start = used_;
    uint64_t end = start;
    const auto lay_out = [&](auto user) {
      if (kGuardBytes == 0) used_ = start;
      user();
      end = std::max(end, used_);
    };
    (lay_out(users), ...);
    used_ = end;
  }

  [[nodiscard]] uint64_t used() const { return used_; }
  [[nodiscard]] const Guards& guards() const { return guards_; }

  // All that was taken since `used()` was `start`.
  [[nodiscard]] std::span<std::byte> since(uint64_t start) const {
    if (base_ == nullptr) return {};
    return {base_ + start, static_cast<size_t>(used_ - start)};
  }

 private:
  std::byte* base_ = nullptr;
  uint64_t used_ = 0;
  Guards guards_;
};

}  // namespace thimble::core
