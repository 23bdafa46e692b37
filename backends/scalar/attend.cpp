// Attention over one segment: scores, then softmax shares, then weighted sums of values.
#include "backends/attend_job.hpp"
#include "backends/scalar/scalar.hpp"
#include "codecs/half.hpp"

namespace thimble::core::scalar {
namespace {

// Unpacks a quantized side's slabs, one after another.
class SlabReader {
 public:
  SlabReader(const AttendJob& job, size_t tile, Side side)
      : format_(job.segment.format),
        side_(side),
        tile_(job.segment.tiles[tile]),
        next_(job.side(tile, side) + (job.is_banded() ? 0 : kTileScaleBytes)) {}

  void unpack_next(SlabLevels& levels) {
    const turboquant::Codebook* plain = turboquant::codebook(format_.widths.of(side_));
    const turboquant::Codebook& book =
        plain != nullptr ? *plain : band_book(format_.bands.of(side_).of(slabs_++));
    const auto to_level = [&](unsigned code) { return book.level(code); };
    unpack_slab(next_, book.bits, to_level, levels);
    next_ += slab_bytes(book.bits);
  }

  [[nodiscard]] float scale(size_t row) const { return read_scale(format_, side_, row, tile_); }

 private:
  const TileFormat& format_;
  Side side_;
  const std::byte* tile_;
  const std::byte* next_;
  size_t slabs_ = 0;
};

void score_f16(const AttendJob& job, size_t tile) {
  const std::byte* keys = job.side(tile, Side::kKey);
  for (size_t q = 0; q < job.queries.size(); ++q) {
    std::fill_n(&job.scratch.scores[q][tile * kTileTokens], kTileTokens, 0.0F);
  }
  for (size_t channel = 0; channel < job.head_size(); ++channel) {
    std::array<float, kTileTokens> column{};
    for (size_t row = 0; row < kTileTokens; ++row) {
      column[row] =
          from_f16(load<uint16_t>(keys + f16_place(Side::kKey, job.head_size(), row, channel)));
    }
    for (size_t q = 0; q < job.queries.size(); ++q) {
      float* scores = &job.scratch.scores[q][tile * kTileTokens];
      const float factor = job.queries[q].values[channel];
      for (size_t row = 0; row < kTileTokens; ++row) scores[row] += column[row] * factor;
    }
  }
}

// The integer products of each query with a tile's first 16 keys, and with its other 16.
using KeyDots = std::array<std::array<SlabSums, kMaxQueries>, kTileTokens / kSlabLanes>;

void multiply_keys(const AttendJob& job, SlabReader& keys, KeyDots& dots) {
  for (auto& half : dots) {
    for (size_t channel = 0; channel < job.head_size(); channel += kSlabTerms) {
      SlabLevels levels;
      keys.unpack_next(levels);
      for (size_t q = 0; q < job.queries.size(); ++q) {
        add_products(levels, job.queries[q].codes + channel, half[q]);
      }
    }
  }
}

void multiply_key_bands(const AttendJob& job, SlabReader& keys, KeyDots& dots) {
  for (size_t channel = 0; channel < job.head_size(); channel += kBandChannels) {
    SlabLevels levels;
    keys.unpack_next(levels);
    for (size_t q = 0; q < job.queries.size(); ++q) {
      std::array<int8_t, kSlabTerms> twice;
      std::copy_n(job.queries[q].codes + channel, kBandChannels, twice.begin());
      std::copy_n(job.queries[q].codes + channel, kBandChannels, twice.begin() + kBandChannels);
      add_products<0, kBandChannels>(levels, twice.data(), dots[0][q]);
      add_products<kBandChannels, kSlabTerms>(levels, twice.data(), dots[1][q]);
    }
  }
}

void score_codes(const AttendJob& job, size_t tile) {
  const size_t size = job.head_size();
  SlabReader keys(job, tile, Side::kKey);
  KeyDots dots{};
  if (job.is_banded()) {
    multiply_key_bands(job, keys, dots);
  } else {
    multiply_keys(job, keys, dots);
  }
  for (size_t q = 0; q < job.queries.size(); ++q) {
    const Query& query = job.queries[q];
    const float offset = dot({query.centre, size}, {job.segment.phases + tile * size, size});
    for (size_t row = 0; row < kTileTokens; ++row) {
      const size_t index = tile * kTileTokens + row;
      const float scale = keys.scale(row) * query.scale;
      job.scratch.scores[q][index] =
          static_cast<float>(dots[row / kSlabLanes][q][row % kSlabLanes]) * scale +
          (index < job.segment.opening_rows() ? query.first_offset : offset);
    }
  }
}

// Replaces the scores by their shares.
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

void sum_f16(const AttendJob& job, size_t tile, float* sums) {
  const std::byte* values = job.side(tile, Side::kValue);
  const size_t size = job.head_size();
  for (size_t row = 0; row < kTileTokens; ++row) {
    std::array<float, turboquant::kMaxSize> value;
    for (size_t channel = 0; channel < size; ++channel) {
      value[channel] =
          from_f16(load<uint16_t>(values + f16_place(Side::kValue, size, row, channel)));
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

void sum_codes(const AttendJob& job, size_t tile, float* sums) {
  SlabReader values(job, tile, Side::kValue);
  std::array<std::array<int8_t, kTileTokens>, kMaxQueries> shares{};
  std::array<float, kMaxQueries> units{};
  for (size_t q = 0; q < job.queries.size(); ++q) {
    std::array<float, kTileTokens> scaled{};
    for (size_t row = 0; row < job.rows(q, tile); ++row) {
      scaled[row] = job.scratch.scores[q][tile * kTileTokens + row] * values.scale(row);
    }
    units[q] = quantize_symmetric(scaled, kShareLimit, shares[q]);
  }
  for (size_t slab = 0; slab < job.head_size() / kSlabLanes; ++slab) {
    SlabLevels levels;
    values.unpack_next(levels);
    for (size_t q = 0; q < job.queries.size(); ++q) {
      SlabSums dots{};
      add_products(levels, shares[q].data(), dots);
      float* out = sums + q * job.head_size() + slab * kSlabLanes;
      for (size_t lane = 0; lane < kSlabLanes; ++lane) {
        out[lane] += static_cast<float>(dots[lane]) * units[q];
      }
    }
  }
}

}  // namespace

void attend(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
            Partial* partials, float* sums) {
  const AttendJob job{segment, queries, scratch};
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (segment.format.widths.key != kF16Bits) {
      score_codes(job, tile);
    } else {
      score_f16(job, tile);
    }
  }
  for (size_t q = 0; q < queries.size(); ++q) partials[q] = softmax(job, q);
  std::fill_n(sums, queries.size() * job.head_size(), 0.0F);
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (segment.format.widths.value != kF16Bits) {
      sum_codes(job, tile, sums);
    } else {
      sum_f16(job, tile, sums);
    }
  }
}

}  // namespace thimble::core::scalar
