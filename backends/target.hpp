// Which backends can be compiled for the target. cmake/backends.cmake reads it too.
#pragma once

#if defined(__x86_64__)
#define THIMBLE_X86_BACKENDS 1
#else
#define THIMBLE_X86_BACKENDS 0
#endif

// On 32-bit Linux, GCC can add NEON to single functions of a program that does not assume it.
#if defined(__ARM_NEON) || (defined(__arm__) && defined(__linux__) && defined(__ARM_FP) && \
                            __ARM_ARCH >= 7 && __ARM_ARCH_PROFILE == 'A' && !defined(__clang__))
#define THIMBLE_NEON_BACKEND 1
#else
#define THIMBLE_NEON_BACKEND 0
#endif

// backends/micro is for any target that may have no other vectors, and for x86 so that it is tested
// there. It has three variants, of which a build has one: Helium, DSP, or else portable C++.
#if defined(__ARM_NEON)
#define THIMBLE_MICRO_BACKEND 0
#else
#define THIMBLE_MICRO_BACKEND 1
#endif

// The second bit says that Helium has its floats.
#if defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)
#define THIMBLE_MICRO_HELIUM 1
#else
#define THIMBLE_MICRO_HELIUM 0
#endif

#if !THIMBLE_MICRO_HELIUM && defined(__ARM_FEATURE_SIMD32) && __ARM_ARCH_PROFILE == 'M'
#define THIMBLE_MICRO_DSP 1
#else
#define THIMBLE_MICRO_DSP 0
#endif

// Whether the plain definition can be chosen too. On a microcontroller it cannot, so that an image
// links only one set of products.
#if THIMBLE_X86_BACKENDS || THIMBLE_NEON_BACKEND || defined(__linux__) || defined(__APPLE__)
#define THIMBLE_OFFERS_SCALAR 1
#else
#define THIMBLE_OFFERS_SCALAR 0
#endif
