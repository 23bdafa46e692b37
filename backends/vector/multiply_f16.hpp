// Matrix products with f16 weights. A strip is summed on its own, and strips are added in order.
#pragma once

#include "backends/vector/half_slab.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

inline constexpr size_t kPanelVectors = kPanelRows / kWidth;

template <size_t kTokens>
THIMBLE_VECTOR_INLINE void add_f16_strip(const HalfSlab<kPanelVectors>& strip, const float* values,
                                         size_t stride, Floats (*sums)[kPanelVectors]) {
  const float* factors[kTokens];
#pragma GCC unroll 8
  for (size_t token = 0; token < kTokens; ++token) factors[token] = values + token * stride;
  Floats parts[kTokens][kPanelVectors] = {};
  strip.add_products<false>(0, kStripSize, factors, parts);
#pragma GCC unroll 16
  for (size_t i = 0; i < kTokens * kPanelVectors; ++i) {
    sums[i / kPanelVectors][i % kPanelVectors] += parts[i / kPanelVectors][i % kPanelVectors];
  }
}

THIMBLE_VECTOR inline void multiply_f16(const Matrix& matrix, Range panels,
                                        const Activations& input, float* out) {
  constexpr size_t kTokensAtOnce = 32;
  // Their sums take eight registers.
  constexpr size_t kTokensInFlight = 8 / kPanelVectors;
  constexpr size_t kStripBytes = weight_strip_bytes(WeightType::kF16);
  const size_t columns = matrix.columns;
  const size_t ahead = input.tokens == 1 ? stream_ahead(kStripBytes) : matrix.panel_bytes();
  for (size_t panel = panels.begin; panel < panels.end; ++panel) {
    const size_t rows = std::min<size_t>(kPanelRows, matrix.rows - panel * kPanelRows);
    for (size_t first = 0; first < input.tokens; first += kTokensAtOnce) {
      const size_t tokens = std::min(kTokensAtOnce, input.tokens - first);
      float* target = out + first * matrix.rows + panel * kPanelRows;
      Floats sums[kTokensAtOnce][kPanelVectors];
      for (size_t token = 0; token < tokens; ++token) {
        for (Floats& sum : sums[token]) sum = splat(0);
        __builtin_prefetch(target + token * matrix.rows, 1);
      }
      const std::byte* bytes = matrix.data + panel * matrix.panel_bytes();
      for (size_t column = 0; column < columns; column += kStripSize, bytes += kStripBytes) {
        prefetch(bytes, ahead, kStripBytes);
        const HalfSlab<kPanelVectors> strip(bytes, kStripBytes / kStripSize);
        const float* values = input.values + first * columns + column;
        size_t token = 0;
        for (; token + kTokensInFlight <= tokens; token += kTokensInFlight) {
          add_f16_strip<kTokensInFlight>(strip, values + token * columns, columns, sums + token);
        }
        for (; token < tokens; ++token) {
          add_f16_strip<1>(strip, values + token * columns, columns, sums + token);
        }
      }
      for (size_t token = 0; token < tokens; ++token, target += matrix.rows) {
        if (rows == kPanelRows) {
          std::memcpy(target, sums[token], sizeof sums[token]);
        } else {
          std::memcpy(target, sums[token], rows * sizeof(float));
        }
      }
    }
  }
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
