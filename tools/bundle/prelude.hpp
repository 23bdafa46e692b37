// Every source of the bundle starts with this, which stands in for the options of
// cmake/flags.cmake. It comes before any header, so that the standard library's inline code is
// compiled the same way.
#pragma once

// These stop the compiler at once. After an #error it would go on, and print thousands more.
#if __cplusplus <= 201703L
#error "Thimble is written in C++20: compile it with -std=c++20"
#include "compile Thimble with -std=c++20"
#endif
#if !defined(__OPTIMIZE__)
#error "Thimble is many times slower without optimisation: compile it with -Os or -O2"
#include "compile Thimble with -Os or -O2"
#endif

#if defined(__clang__)
#pragma clang fp contract(off) reassociate(off)
#if defined(__ELF__)
// Clang names this part of the C++ runtime wherever it has inlined a noexcept function. Nothing
// here throws or catches, so a program may lack it.
__asm__(".weak __gxx_personality_v0");
#endif
#else
#if defined(THIMBLE_BUNDLE_KERNELS)
#pragma GCC optimize("O3")
#endif
#pragma GCC optimize("fp-contract=off", "no-strict-aliasing", "no-trapping-math")
// Nothing throws, and tables for unwinding would bring in the unwinder. The macros are how the
// standard library learns of that option.
#pragma GCC optimize("no-exceptions")
#undef __cpp_exceptions
#undef __EXCEPTIONS
#endif
#define THIMBLE_HAS_OWN_FLAGS

// Headers have become part of the main file, where these warnings would hold them to other rules.
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

// The dependencies' assertions would abort.
#if !defined(NDEBUG)
#define NDEBUG
#endif

// A program may hold another version of FlatBuffers, as those with TensorFlow Lite do. Under one
// name, the linker would mix the inline functions of the two.
#define flatbuffers thimble_flatbuffers
