// AVX2's integer products, as backends/vector/kernels.hpp takes them.
#pragma once

#include "backends/attend_job.hpp"
#include "backends/avx2/slabs.hpp"

namespace thimble::core::avx2 {

// Fetches the next segment of codes while this one is worked on. Few lines can be on their way at
// once, so memory and arithmetic overlap only if every stage of attention asks for a few more.
// The numbers of lines that the stages ask for add up to about one segment.
class Lookahead {
 public:
  explicit Lookahead(const AttendJob& job)
      : start_(job.segment.tiles[0]),
        ahead_(job.prefetch_distance()),
        is_single_(job.queries.size() == 1) {}

  THIMBLE_AVX2_INLINE void fetch(size_t lines) {
    prefetch(start_, ahead_, lines * kLineBytes);
    ahead_ += lines * kLineBytes;
  }
  // For a loop over the queries. It fetches twice `lines` in all, however many queries there are.
  THIMBLE_AVX2_INLINE void fetch_for(size_t query, size_t lines) {
    if (query < 2) fetch(lines);
    if (is_single_) fetch(lines);
  }

 private:
  const std::byte* start_;
  size_t ahead_;
  bool is_single_;
};

template <Vnni kVnni>
struct Products {
  using Lookahead = avx2::Lookahead;

  static void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out);
  static void score(const AttendJob& job, const Lanes* offsets, Lookahead& next);
  static void sum(const AttendJob& job, Lookahead& next, float* sums);
};

}  // namespace thimble::core::avx2
