// Attention's products with quantized keys and values.
#include "backends/scalar/attend.hpp"

#include "backends/micro/slab_products.hpp"

#if THIMBLE_MICRO_BACKEND
namespace thimble::core::micro {
namespace {

constexpr Code code_of_book(const turboquant::Codebook& book) {
  return Code::make(book.bits, [&](unsigned code) { return book.level(code); });
}

constexpr auto kBandCodes = [] {
  std::array<Code, kBandBooks.size()> codes;
  std::transform(kBandBooks.begin(), kBandBooks.end(), codes.begin(), code_of_book);
  return codes;
}();

constexpr auto kPlainCodes = [] {
  std::array<Code, turboquant::kWidths.size()> codes;
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = code_of_book(*turboquant::codebook(turboquant::kWidths[i]));
  }
  return codes;
}();

// Calls visit(number, slab) for each slab of a quantized side.
template <typename Visit>
void for_each_slab(const AttendJob& job, size_t tile, Side side, Visit visit) {
  const TileFormat& format = job.segment.format;
  const Code* code = kPlainCodes.data();
  while (!format.is_banded() && code->bits != format.widths.of(side)) ++code;
  const std::byte* slab = scalar::first_slab(job, tile, side);
  for (size_t i = 0; i < format.head_size / kSlabLanes; ++i) {
    if (format.is_banded()) code = &kBandCodes[format.bands.of(side).of(i) - 1];
    visit(i, SlabProducts(slab, *code, job.queries.size()));
    slab += slab_bytes(code->bits);
  }
}

void score_slabs(const AttendJob& job, size_t tile) {
  const std::span queries = job.queries;
  std::array<scalar::KeyDots, kMaxQueries> dots;
  for (size_t q = 0; q < queries.size(); ++q) {
    for (SlabSums& half : dots[q]) clear(half);
  }
  // Each 16 rows have this many slabs of 32 channels. Any others are as band_code_place has them.
  const size_t wide_slabs = job.is_banded() ? 0 : job.head_size() / kSlabTerms;
  for_each_slab(job, tile, Side::kKey, [&](size_t number, const SlabProducts& slab) {
    const bool is_wide = number < 2 * wide_slabs;
    for (size_t half = 0; half < 2; ++half) {
      const size_t rows = is_wide ? number / wide_slabs : half;
      const size_t channel =
          is_wide ? number % wide_slabs * kSlabTerms + half * kHalfTerms : number * kBandChannels;
      for (size_t q = 0; q < queries.size(); ++q) {
        slab.add_half(half, queries[q].codes + channel, dots[q][rows]);
      }
    }
  });
  const scalar::TileScales scales = scalar::read_scales(job, tile, Side::kKey);
  for (size_t q = 0; q < queries.size(); ++q) scalar::write_scores(job, q, tile, scales, dots[q]);
}

void sum_slabs(const AttendJob& job, size_t tile, float* sums) {
  const size_t queries = job.queries.size();
  const size_t size = job.head_size();
  const scalar::TileScales scales = scalar::read_scales(job, tile, Side::kValue);
  std::array<scalar::RoundedShares, kMaxQueries> shares;
  for (size_t q = 0; q < queries; ++q) scalar::round_shares(job, q, tile, scales, shares[q]);
  for_each_slab(job, tile, Side::kValue, [&](size_t number, const SlabProducts& slab) {
    for (size_t q = 0; q < queries; ++q) {
      SlabSums dots;
      slab.multiply(shares[q].codes.data(), dots);
      add_scaled(dots, shares[q].unit, sums + q * size + number * kSlabLanes);
    }
  });
}

}  // namespace

void attend(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
            Partial* partials, float* sums) {
  scalar::attend_with<score_slabs, sum_slabs>(segment, queries, scratch, partials, sums);
}

}  // namespace thimble::core::micro
#endif
