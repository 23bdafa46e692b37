// The layers that keep a state. Each channel is summed on its own, in order.
#include "backends/scalar/scalar.hpp"

namespace thimble::core::scalar {

void convolve(const Convolution& convolution, std::span<float> channels) {
  const size_t last = (convolution.taps - 1) * convolution.stride;
  for (size_t i = 0; i < channels.size(); ++i) {
    float newer = flush_tiny(channels[i]);
    float sum = newer * convolution.weights[last + i];
    for (size_t at = last; at > 0;) {
      at -= convolution.stride;
      std::swap(newer, convolution.history[at + i]);
      sum += newer * convolution.weights[at + i];
    }
    channels[i] = flush_tiny(sum);
  }
}

void delta_rule(const DeltaToken& token, std::span<float> value) {
  constexpr size_t kWidth = 32;
  const size_t size = value.size();
  for (size_t first = 0; first < size; first += kWidth) {
    std::array<float, kWidth> change{};
    for (size_t row = 0; row < token.key.size(); ++row) {
      const float* state = token.state + row * size + first;
      for (size_t i = 0; i < kWidth; ++i) change[i] += state[i] * token.key[row];
    }
    for (size_t i = 0; i < kWidth; ++i) {
      change[i] = flush_tiny((value[first + i] - change[i] * token.decay) * token.strength);
    }
    std::array<float, kWidth> out{};
    for (size_t row = 0; row < token.key.size(); ++row) {
      float* state = token.state + row * size + first;
      for (size_t i = 0; i < kWidth; ++i) {
        state[i] = flush_tiny(state[i] * token.decay + change[i] * token.key[row]);
        out[i] += state[i] * token.query[row];
      }
    }
    for (size_t i = 0; i < kWidth; ++i) value[first + i] = flush_tiny(out[i]);
  }
}

}  // namespace thimble::core::scalar
