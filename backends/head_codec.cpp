// The loops take pointers by value: without strict aliasing, any store could change a member.
#include "backends/head_codec.hpp"

#include <array>

#include "backends/vector_ops.hpp"
#include "backends/widened.hpp"

namespace thimble::core {
namespace {

struct HeadConditioning {
  const float *mean, *first, *gain;

  HeadConditioning(const Conditioning& all, size_t head, size_t size)
      : mean(&all.mean[head * size]),
        first(&all.first[head * size]),
        gain(&all.gain[head * size]) {}
};

}  // namespace

void LayerCodec::prefetch(Side side, uint32_t head) const {
  if (format.widths.of(side) == kF16Bits) return;
  const HeadConditioning c(side == Side::kKey ? keys : values, head, format.head_size);
  for (const float* table : {c.mean, c.gain, c.first})
    prefetch_all(std::span(table, format.head_size));
}

bool LayerCodec::write(Side side, uint32_t head, uint32_t position, const float* vector,
                       std::byte* tile) const {
  const size_t size = format.head_size;
  alignas(64) std::array<float, turboquant::kMaxSize> buffer;
  if (format.widths.of(side) != kF16Bits) {
    const HeadConditioning c(side == Side::kKey ? keys : values, head, size);
    const std::span conditioned(buffer.data(), size);
    const float* turn =
        side == Side::kKey && position > 0 ? phases(position / kTileTokens) : nullptr;
    widened(*backend, [=] {
      const float* centre = position == 0 ? c.first : c.mean;
      if (turn != nullptr) {
        rope({centre, size}, turn, conditioned);
        centre = conditioned.data();
      }
      for (size_t i = 0; i < size; ++i)
        conditioned[i] = flush_tiny((vector[i] - centre[i]) * c.gain[i]);
    });
    backend->rotate(*rotation, false, conditioned);
    vector = conditioned.data();
  }
  return backend->encode(format, side, position % kTileTokens, {vector, size}, tile);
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

  const HeadConditioning c(keys, head, size);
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
  backend->rotate(*rotation, false, q);
  const std::span codes(memory.codes, size);
  const float limit = query_limit(format.widths.key);
  query.codes = codes.data();
  widened(*backend, [=, &query] {
    query.scale = quantize_symmetric(q, limit, codes);
    int16_t sum = 0;  // 256 codes fit
    for (const int8_t code : codes) sum = static_cast<int16_t>(sum + code);
    query.code_sum = sum;
  });
  return query;
}

void LayerCodec::finish(uint32_t head, const Partial& total, bool from_start, float* sums,
                        float* out) const {
  const size_t size = format.head_size;
  const float normaliser = 1.0F / total.sum;
  const bool dense = format.widths.value == kF16Bits;
  widened(*backend, [=, means = dense ? out : sums] {
    for (size_t i = 0; i < size; ++i) means[i] = flush_tiny(sums[i] * normaliser);
  });
  if (dense) return;
  const HeadConditioning c(values, head, size);
  const float first_share = from_start ? exp2(total.first_score - total.max) * normaliser : 0;
  backend->rotate(*rotation, true, {sums, size});
  widened(*backend, [=] {
    for (size_t i = 0; i < size; ++i) {
      out[i] =
          flush_tiny(sums[i] / c.gain[i] + (c.mean[i] + first_share * (c.first[i] - c.mean[i])));
    }
  });
}

}  // namespace thimble::core
