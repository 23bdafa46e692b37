// The backend for 128-bit vectors: NEON on 64- and 32-bit Arm, and SSSE3 on x86-64. Its kernels are
// written once, over the operations of backends/neon or backends/ssse3. One variant's byte
// products use Arm's sdot, and another's also smmla. They are exact either way.
#pragma once

#include "backends/backend.hpp"

// Set on each function and not with a compiler flag, for the reason that avx2.hpp gives.
#if defined(__x86_64__)
#define THIMBLE_SIMD __attribute__((target("ssse3")))
#elif defined(__ARM_NEON)
#define THIMBLE_SIMD
#else
#define THIMBLE_SIMD __attribute__((target("fpu=neon")))
#endif

namespace thimble::core::simd128 {

extern const Backend kPlain;
extern const Backend kWithSdot;  // only on Arm
extern const Backend kWithI8mm;  // only on 64-bit Arm

}  // namespace thimble::core::simd128
