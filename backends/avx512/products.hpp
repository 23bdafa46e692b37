// AVX-512's integer products, as backends/vector/kernels.hpp takes them.
#pragma once

#include "backends/attend_job.hpp"
#include "backends/avx512/slabs.hpp"
#include "backends/panel_streams.hpp"

namespace thimble::core::avx512 {

// What differs between processors with the same instructions. It changes no result.
struct Tuning {
  Streams streams = kFourStreams;
  // Whether a large batch takes four panels at a time. Intel gains by it, and Zen 5 loses a tenth.
  bool has_wide_batches = true;
};

template <bool kVbmi>
struct Products {
  using Lookahead = NoLookahead;

  static void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out,
                       Tuning tuning = {});
  static void score(const AttendJob& job, const Lanes* offsets, Lookahead& next);
  static void sum(const AttendJob& job, Lookahead& next, float* sums);
};

}  // namespace thimble::core::avx512
