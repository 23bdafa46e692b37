// Lets the plain loops between the kernels use a backend's wider vectors. They are compiled a
// second time, and give the same bits, since the compiler may not reorder float operations.
#pragma once

#include "backends/backend.hpp"
#include "backends/target.hpp"

#if THIMBLE_X86_BACKENDS
#include "backends/avx2/avx2.hpp"
#endif

namespace thimble::core {

#if THIMBLE_X86_BACKENDS
template <typename Loops>
THIMBLE_AVX2 __attribute__((flatten)) auto call_with_avx2(const Loops& loops) {
  const Loops own = loops;  // which the compiler can keep in registers
  return own();
}
#endif

// Calls loops(). Only what can be inlined into it gains.
template <typename Loops>
auto widened([[maybe_unused]] const Backend& backend, const Loops& loops) {
#if THIMBLE_X86_BACKENDS
  if (backend.has_avx2) return call_with_avx2(loops);
#endif
  return loops();
}

}  // namespace thimble::core
