// The backend for x86-64 with AVX-512. A register is one line of a slab. One variant also uses
// VBMI's byte permutations and VNNI's byte products, which came with Ice Lake and Zen 4.
#pragma once

#include "backends/avx2/avx2.hpp"

#define THIMBLE_AVX512 \
  __attribute__((target("avx2,f16c,prfchw,avx512f,avx512bw,avx512dq,avx512vl")))

namespace thimble::core::avx512 {

extern const Backend kPlain;
extern const Backend kWithVbmi;
// The same, but for their Tuning.
extern const Backend kForZen4;
extern const Backend kForZen5;

}  // namespace thimble::core::avx512
