// Makes the compiler keep to IEEE operations as they are written, or else stops the build. Every
// header with float code includes this first.
//
// cmake/flags.cmake gives the options that do so, and says so with THIMBLE_HAS_OWN_FLAGS. The rest
// is for a build that compiles these sources with options of its own. backends/known_answer.hpp
// catches what neither can.
#pragma once

#include <cfloat>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || __FINITE_MATH_ONLY__
#error "Thimble's arithmetic is exact: compile it without -ffast-math or any part of it"
#endif
#if FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16
#error "Thimble's arithmetic has no extra precision: on x86, compile it with -msse2 -mfpmath=sse"
#endif
static_assert(sizeof(0.1) == 8, "compile Thimble without -fsingle-precision-constant");

#if !defined(THIMBLE_HAS_OWN_FLAGS) && defined(__clang__)
#pragma clang fp contract(off) reassociate(off)
#elif !defined(THIMBLE_HAS_OWN_FLAGS) && defined(__OPTIMIZE__)
#pragma GCC optimize("O3", "fp-contract=off", "no-strict-aliasing", "no-trapping-math")
#endif
