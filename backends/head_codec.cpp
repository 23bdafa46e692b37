// The loops take pointers by value: without strict aliasing, any store could change a member.
#include "backends/head_codec.hpp"

#include <array>

#include "backends/scalar/scalar.hpp"
#include "backends/vector_ops.hpp"
#include "backends/widened.hpp"

namespace thimble::core {
namespace {

using Buffer = std::array<float, turboquant::kMaxSize>;

struct HeadConditioning {
  const float *mean, *first, *gain;
  const uint8_t* order = nullptr;  // null unless the layer is banded

  HeadConditioning(const LayerCodec& codec, Side side, size_t head) {
    const Conditioning& all = side == Side::kKey ? codec.keys : codec.values;
    const size_t at = head * codec.format.head_size;
    mean = &all.mean[at];
    first = &all.first[at];
    gain = codec.format.is_banded() ? &all.band_gain[at] : &all.gain[at];
    if (codec.format.is_banded()) order = &all.order[at];
  }
};

// Takes a conditioned vector to where its codes are, or back.
void rotate(const LayerCodec& codec, const uint8_t* order, bool inverse, std::span<float> vector) {
  if (order != nullptr) return codec.backend->rotate_bands(order, inverse, vector);
  if (!turboquant::is_supported_size(vector.size()))
    return scalar::rotate(*codec.rotation, inverse, vector);
  codec.backend->rotate(*codec.rotation, inverse, vector);
}

void prefetch_side(const TileFormat& format, Side side, const std::byte* tile) {
  const size_t end = side == Side::kKey ? format.offset(Side::kValue) : format.bytes();
  prefetch_all(std::span(tile + format.offset(side), tile + end));
  if (format.is_banded()) prefetch_all(std::span(tile, kLineBytes));
}

}  // namespace

void LayerCodec::prefetch(Side side, uint32_t head, uint32_t position,
                          const std::byte* tile) const {
  const size_t size = format.head_size;
  prefetch_side(format_of(head), side, tile);
  if (format.widths.of(side) == kF16Bits) return;
  const HeadConditioning c(*this, side, head);
  for (const float* table : {c.mean, c.gain, c.first}) prefetch_all(std::span(table, size));
  if (!format.is_banded()) return;
  prefetch_all(std::span(c.order, size));
  const std::span<const float> all_harm = (side == Side::kKey ? keys : values).band_harm;
  prefetch_all(all_harm.subspan(head * format.band_count(), format.band_count()));
  prefetch_side(TileFormat::widest_bands(format.head_size), side,
                recent.tile(format.head_size, head, position / kTileTokens));
}

bool LayerCodec::write(Side side, uint32_t head, uint32_t position, const float* vector,
                       std::byte* tile) const {
  const size_t size = format.head_size;
  alignas(64) Buffer buffer;
  if (format.widths.of(side) != kF16Bits) {
    const HeadConditioning c(*this, side, head);
    const std::span conditioned(buffer.data(), size);
    const bool is_opening = position < opening;
    const float* turn =
        side == Side::kKey && !is_opening ? phases(position / kTileTokens) : nullptr;
    widened(*backend, [=] {
      const float* centre = is_opening ? c.first : c.mean;
      if (turn != nullptr) {
        rope({centre, size}, turn, conditioned);
        centre = conditioned.data();
      }
      for (size_t i = 0; i < size; ++i)
        conditioned[i] = flush_tiny((vector[i] - centre[i]) * c.gain[i]);
    });
    rotate(*this, c.order, false, conditioned);
    vector = conditioned.data();
  }
  const uint32_t row = position % kTileTokens;
  if (!format.is_banded()) return backend->encode(format, side, row, {vector, size}, tile);
  const std::span<const float> all_harm = (side == Side::kKey ? keys : values).band_harm;
  const auto harm = all_harm.subspan(head * format.band_count(), format.band_count());
  std::byte* recent_tile = recent.tile(format.head_size, head, position / kTileTokens);
  return backend->encode_bands({format_of(head), side, row, harm, tile, recent_tile},
                               {vector, size});
}

Segment LayerCodec::recent_segment(uint32_t head) const {
  const uint32_t first = recent.start / kTileTokens;
  Segment segment{TileFormat::widest_bands(format.head_size), recent.start, {}, phases(first)};
  segment.opening = opening;
  for (uint32_t i = 0; i < RecentWindow::kBlocks; ++i) {
    segment.tiles[i] = recent.tile(format.head_size, head, first + i);
  }
  return segment;
}

Query LayerCodec::prepare(uint32_t head, const float* source, const QueryMemory& memory) const {
  const size_t size = format.head_size;
  const float to_bits = kLog2E / std::sqrt(static_cast<float>(size));
  const std::span q(memory.values, size);
  widened(*backend, [=] {
    for (size_t i = 0; i < size; ++i) q[i] = flush_tiny(source[i] * to_bits);
  });
  Query query{.values = q.data()};
  if (format.widths.key == kF16Bits) return query;

  const HeadConditioning c(*this, Side::kKey, head);
  float* centre = memory.centre;
  query.centre = centre;
  query.first_offset = widened(*backend, [=] {
    const size_t half = size / 2;
    for (size_t i = 0; i < half; ++i)
      centre[i] = flush_tiny(q[i] * c.mean[i] + q[half + i] * c.mean[half + i]);
    for (size_t i = 0; i < half; ++i)
      centre[half + i] = flush_tiny(q[half + i] * c.mean[i] - q[i] * c.mean[half + i]);
    const float offset = dot(q, {c.first, size});
    for (size_t i = 0; i < size; ++i) q[i] = flush_tiny(q[i] / c.gain[i]);
    return offset;
  });
  rotate(*this, c.order, false, q);
  const std::span codes(memory.codes, size);
  const float limit = query_limit(format.widths.key);
  query.codes = codes.data();
  widened(*backend, [=, &query] {
    query.scale = quantize_symmetric(q, limit, codes);
    constexpr size_t kCodesThatFit = 256;  // in the int16_t, which makes the loop fast
    for (size_t first = 0; first < size; first += kCodesThatFit) {
      int16_t sum = 0;
      for (const int8_t code : codes.subspan(first, std::min(size, kCodesThatFit))) {
        sum = static_cast<int16_t>(sum + code);
      }
      query.code_sum += sum;
    }
  });
  return query;
}

void LayerCodec::finish(uint32_t head, const Partial& total, float* sums, float* out) const {
  const size_t size = format.head_size;
  const float normaliser = 1.0F / total.sum;
  const bool dense = format.widths.value == kF16Bits;
  widened(*backend, [=, means = dense ? out : sums] {
    for (size_t i = 0; i < size; ++i) means[i] = flush_tiny(sums[i] * normaliser);
  });
  if (dense) return;
  const HeadConditioning c(*this, Side::kValue, head);
  const float first_share = exp2(total.first_score - total.max) * normaliser;
  rotate(*this, c.order, true, {sums, size});
  widened(*backend, [=] {
    for (size_t i = 0; i < size; ++i) {
      out[i] =
          flush_tiny(sums[i] / c.gain[i] + (c.mean[i] + first_share * (c.first[i] - c.mean[i])));
    }
  });
}

}  // namespace thimble::core
