// Attention over one segment: scores, then softmax shares, then weighted sums of values.
#include "backends/scalar/attend.hpp"

#include "codecs/half.hpp"

namespace thimble::core::scalar {
namespace {

// Unpacks a quantized side's slabs, one after another.
class SlabReader {
 public:
  SlabReader(const AttendJob& job, size_t tile, Side side)
      : format_(job.segment.format), side_(side), next_(first_slab(job, tile, side)) {}

  void unpack_next(SlabLevels& levels) {
    const turboquant::Codebook* plain = turboquant::codebook(format_.widths.of(side_));
    const turboquant::Codebook& book =
        plain != nullptr ? *plain : band_book(format_.bands.of(side_).of(slabs_++));
    const auto to_level = [&](unsigned code) { return book.level(code); };
    unpack_slab(next_, book.bits, to_level, levels);
    next_ += slab_bytes(book.bits);
  }

 private:
  const TileFormat& format_;
  Side side_;
  const std::byte* next_;
  size_t slabs_ = 0;
};

using AllKeyDots = std::array<KeyDots, kMaxQueries>;

void multiply_keys(const AttendJob& job, SlabReader& keys, AllKeyDots& dots) {
  for (size_t half = 0; half < kTileTokens / kSlabLanes; ++half) {
    for (size_t channel = 0; channel + kSlabTerms <= job.head_size(); channel += kSlabTerms) {
      SlabLevels levels;
      keys.unpack_next(levels);
      for (size_t q = 0; q < job.queries.size(); ++q) {
        add_products(levels, job.queries[q].codes + channel, dots[q][half]);
      }
    }
  }
}

void multiply_key_bands(const AttendJob& job, size_t first, SlabReader& keys, AllKeyDots& dots) {
  for (size_t channel = first; channel < job.head_size(); channel += kBandChannels) {
    SlabLevels levels;
    keys.unpack_next(levels);
    for (size_t q = 0; q < job.queries.size(); ++q) {
      std::array<int8_t, kSlabTerms> twice;
      std::copy_n(job.queries[q].codes + channel, kBandChannels, twice.begin());
      std::copy_n(job.queries[q].codes + channel, kBandChannels, twice.begin() + kBandChannels);
      add_products<0, kBandChannels>(levels, twice.data(), dots[q][0]);
      add_products<kBandChannels, kSlabTerms>(levels, twice.data(), dots[q][1]);
    }
  }
}

void score_codes(const AttendJob& job, size_t tile) {
  SlabReader keys(job, tile, Side::kKey);
  AllKeyDots dots{};
  if (!job.is_banded()) multiply_keys(job, keys, dots);
  // Plain keys end with a band's slab if 16 channels are left over.
  const size_t done = job.is_banded() ? 0 : job.head_size() / kSlabTerms * kSlabTerms;
  multiply_key_bands(job, done, keys, dots);
  const TileScales scales = read_scales(job, tile, Side::kKey);
  for (size_t q = 0; q < job.queries.size(); ++q) write_scores(job, q, tile, scales, dots[q]);
}

void sum_codes(const AttendJob& job, size_t tile, float* sums) {
  const TileScales scales = read_scales(job, tile, Side::kValue);
  std::array<RoundedShares, kMaxQueries> shares;
  for (size_t q = 0; q < job.queries.size(); ++q) round_shares(job, q, tile, scales, shares[q]);
  SlabReader values(job, tile, Side::kValue);
  for (size_t slab = 0; slab < job.head_size() / kSlabLanes; ++slab) {
    SlabLevels levels;
    values.unpack_next(levels);
    for (size_t q = 0; q < job.queries.size(); ++q) {
      SlabSums dots{};
      add_products(levels, shares[q].codes.data(), dots);
      float* out = sums + q * job.head_size() + slab * kSlabLanes;
      for (size_t lane = 0; lane < kSlabLanes; ++lane) {
        out[lane] += static_cast<float>(dots[lane]) * shares[q].unit;
      }
    }
  }
}

}  // namespace

TileScales read_scales(const AttendJob& job, size_t tile, Side side) {
  TileScales scales;
  if (job.is_banded()) {
    const std::byte* bytes = job.segment.tiles[tile];
    for (size_t row = 0; row < kTileTokens; ++row) {
      scales[row] = from_scale_byte(std::to_integer<uint8_t>(bytes[band_scale_place(side, row)]));
    }
  } else {
    const std::byte* halves = job.side(tile, side);
    for (size_t row = 0; row < kTileTokens; ++row) {
      scales[row] = from_bf16(load_half(halves + 2 * row));
    }
  }
  return scales;
}

void write_scores(const AttendJob& job, size_t q, size_t tile, const TileScales& scales,
                  const KeyDots& dots) {
  const size_t size = job.head_size();
  const Query query = job.queries[q];
  const float offset = dot({query.centre, size}, {job.segment.phases + tile * size, size});
  const size_t opening_rows = AttendJob::rows_before(job.segment.opening_rows(), tile);
  float* scores = &job.scratch.scores[q][tile * kTileTokens];
  for (size_t row = 0; row < kTileTokens; ++row) {
    const auto product = static_cast<float>(dots[row / kSlabLanes][row % kSlabLanes]);
    scores[row] =
        product * (scales[row] * query.scale) + (row < opening_rows ? query.first_offset : offset);
  }
}

Partial softmax(const AttendJob& job, size_t q) {
  const Query& query = job.queries[q];
  const auto scores = std::span(job.scratch.scores[q]).first(job.segment.visible(query));
  std::fill_n(scores.begin(), job.segment.hidden(query), kUnseenScore);
  Partial partial{scores[0], 0, job.segment.opening_score(query, scores.data())};
  for (const float score : scores) partial.max = std::max(partial.max, score);
  partial.max = flush_tiny(partial.max);
  Lanes sums{};
  for (size_t i = 0; i < scores.size(); ++i) {
    scores[i] = exp2(scores[i] - partial.max);
    sums[i % kLanes] += scores[i];
  }
  partial.sum = sum_lanes(sums);
  return partial;
}

void round_shares(const AttendJob& job, size_t q, size_t tile, const TileScales& scales,
                  RoundedShares& shares) {
  const float* exact = &job.scratch.scores[q][tile * kTileTokens];
  const size_t rows = job.rows(q, tile);
  std::array<float, kTileTokens> scaled;
  for (size_t row = 0; row < kTileTokens; ++row) {
    scaled[row] = row < rows ? exact[row] * scales[row] : 0;
  }
  shares.unit = quantize_symmetric(scaled, kShareLimit, shares.codes);
}

void score_f16(const AttendJob& job, size_t tile) {
  const std::byte* keys = job.side(tile, Side::kKey);
  for (size_t q = 0; q < job.queries.size(); ++q) {
    std::fill_n(&job.scratch.scores[q][tile * kTileTokens], kTileTokens, 0.0F);
  }
  for (size_t channel = 0; channel < job.head_size(); ++channel) {
    std::array<float, kTileTokens> column{};
    for (size_t row = 0; row < kTileTokens; ++row) {
      column[row] =
          from_f16(load_half(keys + f16_place(Side::kKey, job.head_size(), row, channel)));
    }
    for (size_t q = 0; q < job.queries.size(); ++q) {
      float* scores = &job.scratch.scores[q][tile * kTileTokens];
      const float factor = job.queries[q].values[channel];
      for (size_t row = 0; row < kTileTokens; ++row) scores[row] += column[row] * factor;
    }
  }
}

void sum_f16(const AttendJob& job, size_t tile, float* sums) {
  const std::byte* values = job.side(tile, Side::kValue);
  const size_t size = job.head_size();
  for (size_t row = 0; row < kTileTokens; ++row) {
    std::array<float, turboquant::kMaxSize> value;
    for (size_t channel = 0; channel < size; ++channel) {
      value[channel] = from_f16(load_half(values + f16_place(Side::kValue, size, row, channel)));
    }
    for (size_t q = 0; q < job.queries.size(); ++q) {
      if (row >= job.rows(q, tile)) continue;
      const float share = job.scratch.scores[q][tile * kTileTokens + row];
      for (size_t channel = 0; channel < size; ++channel) {
        sums[q * size + channel] += value[channel] * share;
      }
    }
  }
}

void attend(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
            Partial* partials, float* sums) {
  attend_with<score_codes, sum_codes>(segment, queries, scratch, partials, sums);
}

}  // namespace thimble::core::scalar
