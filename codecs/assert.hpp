// Assertions, for mistakes in Thimble's own code. A bad file or argument is never one: it gets a
// status. They are compiled only with THIMBLE_ASSERTIONS, which the Debug and sanitizer builds
// define, and they trap, because the core has nowhere to print.
#pragma once

#if defined(THIMBLE_ASSERTIONS)
#define THIMBLE_ASSERT(condition) ((condition) ? void() : __builtin_trap())
#else
#define THIMBLE_ASSERT(condition) static_cast<void>(sizeof(condition))
#endif
