// Lets the address sanitizer see an overrun from one part of the arena into the next.
//
// With THIMBLE_ARENA_GUARDS, a Layout leaves a gap after each part. The gaps are poisoned only
// while the library is at work, because a pool is never destroyed: its owner just reuses the
// memory. In any other build there are no gaps, and all of this compiles to nothing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#if defined(THIMBLE_ARENA_GUARDS)
#include <sanitizer/asan_interface.h>
#endif

namespace thimble::core {

#if defined(THIMBLE_ARENA_GUARDS)

inline constexpr size_t kGuardBytes = 64;

// The entry of a gap, which lies in that gap's last bytes.
struct Gap {
  std::byte* begin;
  Gap* before;

  std::byte* end() { return reinterpret_cast<std::byte*>(this + 1); }
};

// The gaps of one arena, as a list from the last to the first.
class Guards {
 public:
  void add(std::byte* begin, std::byte* end) {
    Gap* gap = reinterpret_cast<Gap*>(end) - 1;
    *gap = {begin, last_};
    last_ = gap;
  }

  // Zeroes some parts of the arena, and leaves the gaps between them as they are.
  void zero_parts(std::span<std::byte> bytes) const {
    std::byte* end = bytes.data() + bytes.size();
    for (Gap* gap = last_; gap != nullptr && gap->begin >= bytes.data(); gap = gap->before) {
      if (gap->begin >= end) continue;
      std::fill(gap->end(), end, std::byte{0});
      end = gap->begin;
    }
    std::fill(bytes.data(), end, std::byte{0});
  }

  // The gaps are poisoned for as long as one of these lives.
  class Raised {
   public:
    explicit Raised(const Guards& guards) : last_(guards.last_) {
      for (Gap* gap = last_; gap != nullptr;) {
        const Gap entry = *gap;
        __asan_poison_memory_region(entry.begin, static_cast<size_t>(gap->end() - entry.begin));
        gap = entry.before;
      }
    }
    Raised(const Raised&) = delete;
    Raised& operator=(const Raised&) = delete;
    ~Raised() {
      for (Gap* gap = last_; gap != nullptr; gap = gap->before) {
        __asan_unpoison_memory_region(gap, sizeof *gap);
        __asan_unpoison_memory_region(gap->begin, static_cast<size_t>(gap->end() - gap->begin));
      }
    }

   private:
    Gap* last_;
  };

 private:
  Gap* last_ = nullptr;
};

#else

inline constexpr size_t kGuardBytes = 0;

class Guards {
 public:
  void add(std::byte* /*begin*/, std::byte* /*end*/) {}
  void zero_parts(std::span<std::byte> bytes) const {
    std::fill(bytes.begin(), bytes.end(), std::byte{0});
  }

  struct [[maybe_unused]] Raised {
    explicit Raised(const Guards& /*guards*/) {}
  };
};

#endif

}  // namespace thimble::core
