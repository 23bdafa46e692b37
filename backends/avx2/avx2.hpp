// The backend for x86-64 with AVX2 and F16C. With AVX-VNNI or AVX-512 VNNI, byte products use one
// instruction on the same 256-bit registers. They are exact either way.
#pragma once

#include "backends/backend.hpp"

// Set on each function, not with a compiler flag: a flag would also compile shared inline
// functions for AVX2, and the linker could hand those copies to a processor without it.
#define THIMBLE_AVX2 __attribute__((target("avx2,f16c,prfchw")))

namespace thimble::core::avx2 {

extern const Backend kPlain;
extern const Backend kWithAvxVnni;
extern const Backend kWithVnni;

}  // namespace thimble::core::avx2
