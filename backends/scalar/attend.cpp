// Attention over one segment: scores, then softmax shares, then weighted sums of values.
#include <limits>

#include "backends/attend_job.hpp"
#include "backends/scalar/scalar.hpp"
#include "codecs/half.hpp"

namespace thimble::core::scalar {
namespace {

void unpack_codes(const std::byte* side, const turboquant::Codebook& book, size_t slab,
                  SlabLevels& levels) {
  const auto to_level = [&](unsigned code) { return book.level(code); };
  unpack_slab(side + kTileScaleBytes + slab * slab_bytes(book.bits), book.bits, to_level, levels);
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
          from_f16(load<uint16_t>(keys + f16_place(Side::kKey, job.head_size(), row, channel)));
    }
    for (size_t q = 0; q < job.queries.size(); ++q) {
      float* scores = &job.scratch.scores[q][tile * kTileTokens];
      const float factor = job.queries[q].values[channel];
      for (size_t row = 0; row < kTileTokens; ++row) scores[row] += column[row] * factor;
    }
  }
}

void score_codes(const AttendJob& job, const turboquant::Codebook& book, size_t tile) {
  const std::byte* keys = job.side(tile, Side::kKey);
  const size_t size = job.head_size();
  const size_t depth = size / kSlabTerms;
  for (size_t half = 0; half < kTileTokens / kSlabLanes; ++half) {
    std::array<SlabSums, kMaxQueries> dots{};
    for (size_t slab = 0; slab < depth; ++slab) {
      SlabLevels levels;
      unpack_codes(keys, book, half * depth + slab, levels);
      for (size_t q = 0; q < job.queries.size(); ++q) {
        add_products(levels, job.queries[q].codes + slab * kSlabTerms, dots[q]);
      }
    }
    for (size_t q = 0; q < job.queries.size(); ++q) {
      const Query& query = job.queries[q];
      const float offset = dot({query.centre, size}, {job.segment.phases + tile * size, size});
      for (size_t lane = 0; lane < kSlabLanes; ++lane) {
        const size_t row = half * kSlabLanes + lane;
        const size_t index = tile * kTileTokens + row;
        const float scale = from_bf16(load<uint16_t>(keys + 2 * row)) * query.scale;
        job.scratch.scores[q][index] =
            static_cast<float>(dots[q][lane]) * scale +
            (job.segment.first_position + index == 0 ? query.first_offset : offset);
      }
    }
  }
}

// Replaces the scores by their shares.
Partial softmax(std::span<float> scores, size_t hidden) {
  std::fill_n(scores.begin(), hidden, -std::numeric_limits<float>::infinity());
  Partial partial{scores[0], 0, scores[0]};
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

void sum_codes(const AttendJob& job, const turboquant::Codebook& book, size_t tile, float* sums) {
  const std::byte* values = job.side(tile, Side::kValue);
  std::array<std::array<int8_t, kTileTokens>, kMaxQueries> shares{};
  std::array<float, kMaxQueries> units{};
  for (size_t q = 0; q < job.queries.size(); ++q) {
    std::array<float, kTileTokens> scaled{};
    for (size_t row = 0; row < job.rows(q, tile); ++row) {
      scaled[row] = job.scratch.scores[q][tile * kTileTokens + row] *
                    from_bf16(load<uint16_t>(values + 2 * row));
    }
    units[q] = quantize_symmetric(scaled, kShareLimit, shares[q]);
  }
  for (size_t slab = 0; slab < job.head_size() / kSlabLanes; ++slab) {
    SlabLevels levels;
    unpack_codes(values, book, slab, levels);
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
  const turboquant::Codebook* key_book = turboquant::codebook(segment.format.widths.key);
  const turboquant::Codebook* value_book = turboquant::codebook(segment.format.widths.value);
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (key_book != nullptr) {
      score_codes(job, *key_book, tile);
    } else {
      score_f16(job, tile);
    }
  }
  for (size_t q = 0; q < queries.size(); ++q) {
    partials[q] = softmax(std::span(scratch.scores[q]).first(segment.visible(queries[q])),
                          segment.hidden(queries[q]));
  }
  std::fill_n(sums, queries.size() * job.head_size(), 0.0F);
  for (size_t tile = 0; tile < job.tiles; ++tile) {
    if (value_book != nullptr) {
      sum_codes(job, *value_book, tile, sums);
    } else {
      sum_f16(job, tile, sums);
    }
  }
}

}  // namespace thimble::core::scalar
