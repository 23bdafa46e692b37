// What seeded tests need. It depends on the core alone, so that it builds for any target.
#pragma once

#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.hpp"
#include "tools/selftest/seeded_bands.hpp"

namespace thimble::testing {

using tools::normal;
using tools::normals;
using tools::random_bands;

inline uint32_t below(size_t limit, core::Random& random) {
  return static_cast<uint32_t>(random.next() % limit);
}

template <typename List>
auto pick(const List& list, core::Random& random) {
  return list[below(std::size(list), random)];
}

inline std::vector<uint32_t> random_tokens(size_t count, core::Random& random,
                                           uint32_t vocabulary = 100) {
  std::vector<uint32_t> tokens(count);
  for (uint32_t& token : tokens) token = below(vocabulary, random);
  return tokens;
}

inline bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() &&
         (a.empty() ||
          std::memcmp(std::as_bytes(a).data(), std::as_bytes(b).data(), a.size_bytes()) == 0);
}

inline std::vector<const char*> runnable_backends() {
  std::vector<const char*> names;
  for (const core::BackendEntry& entry : core::built_backends()) {
    if (entry.runs_here()) names.push_back(entry.variant);
  }
  return names;
}

// The sanitizers make a run ten times as long, and look for other things, so some tests do less.
#if defined(THIMBLE_SANITIZED)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

// For a test that takes long under the sanitizers. tools/dev/test-sanitizers.sh --quick leaves it
// out.
inline bool is_quick_run() {
  return std::getenv("THIMBLE_TEST_QUICK") != nullptr;  // NOLINT(concurrency-mt-unsafe)
}

// How many times over a seeded test should run: THIMBLE_TEST_SCALE, or 1.
inline int test_scale() {
  const char* scale = std::getenv("THIMBLE_TEST_SCALE");  // NOLINT(concurrency-mt-unsafe)
  return scale == nullptr || *scale == '\0' ? 1 : std::stoi(scale);
}

}  // namespace thimble::testing
