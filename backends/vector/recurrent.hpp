// The kernels of the layers that keep a state.
#pragma once

#include "backends/vector/numeric.hpp"

namespace thimble::core::THIMBLE_VECTOR_SET {

THIMBLE_VECTOR inline void convolve(const Convolution& convolution, std::span<float> channels) {
  const size_t last = (convolution.taps - 1) * convolution.stride;
  for (size_t i = 0; i < channels.size(); i += kWidth) {
    Floats newer = flush(load_floats(&channels[i]));
    Floats sum = newer * load_floats(convolution.weights + last + i);
    for (size_t at = last; at > 0;) {
      at -= convolution.stride;
      const Floats older = load_floats(convolution.history + at + i);
      store_floats(convolution.history + at + i, newer);
      sum += older * load_floats(convolution.weights + at + i);
      newer = older;
    }
    store_floats(&channels[i], flush(sum));
  }
}

// A few vectors of value channels stay in registers while the key channels go by.
THIMBLE_VECTOR inline void delta_rule(const DeltaToken& token, std::span<float> value) {
  constexpr size_t kVectors = std::min<size_t>(4, kStripVectors);
  const size_t size = value.size();
  const Floats decay = splat(token.decay);
  for (size_t first = 0; first < size; first += kVectors * kWidth) {
    Floats change[kVectors] = {};
    const float* held = token.state + first;
    for (const float key : token.key) {
#pragma GCC unroll 4
      for (size_t i = 0; i < kVectors; ++i)
        change[i] += load_floats(held + i * kWidth) * splat(key);
      held += size;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) {
      change[i] = flush((load_floats(&value[first + i * kWidth]) - change[i] * decay) *
                        splat(token.strength));
    }
    Floats out[kVectors] = {};
    for (size_t row = 0; row < token.key.size(); ++row) {
      float* state = token.state + row * size + first;
      const Floats key = splat(token.key[row]);
      const Floats query = splat(token.query[row]);
#pragma GCC unroll 4
      for (size_t i = 0; i < kVectors; ++i) {
        const Floats next = flush(load_floats(state + i * kWidth) * decay + change[i] * key);
        store_floats(state + i * kWidth, next);
        out[i] += next * query;
      }
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < kVectors; ++i) store_floats(&value[first + i * kWidth], flush(out[i]));
  }
}

}  // namespace thimble::core::THIMBLE_VECTOR_SET
