// The small operations of a layer, which are the same code on every backend.
#pragma once

#include <span>

#include "codecs/numeric.hpp"

namespace thimble::core {

// Rows of floats, one for each token of a batch.
struct Rows {
  std::span<float> values;
  uint32_t width = 0;

  [[nodiscard]] std::span<float> operator[](uint32_t row) const {
    return values.subspan(size_t{row} * width, width);
  }
  [[nodiscard]] uint32_t count() const { return static_cast<uint32_t>(values.size() / width); }
};

// Asks for all the lines at once, where a short loop would wait for each: from memory, or from the
// core that last wrote them.
template <bool kForWriting = false, typename T>
void prefetch_all(std::span<T> values) {
  const auto bytes = std::as_bytes(values);
  for (size_t at = 0; at < bytes.size(); at += 64)
    __builtin_prefetch(&bytes[at], kForWriting ? 1 : 0);
}

// `out` may be `x`. If the mean square overflows the result is not finite, and not a silent zero.
inline void rms_norm(std::span<const float> x, std::span<const float> weights, float epsilon,
                     std::span<float> out) {
  const float mean_square = dot(x, x) / static_cast<float>(x.size());
  const float gain = is_finite(mean_square) ? 1.0F / std::sqrt(mean_square + epsilon) : mean_square;
  for (size_t i = 0; i < x.size(); ++i) out[i] = flush_tiny(x[i] * gain * weights[i]);
}

// Does nothing if `addend` is empty.
inline void add_to(std::span<float> x, std::span<const float> addend) {
  for (size_t i = 0; i < addend.size(); ++i) x[i] = flush_tiny(x[i] + addend[i]);
}

// Phases are head_size / 2 cosines and then as many sines. The angle is rounded to a float first,
// as it was when the models were trained.
inline void rope_phases(std::span<const float> frequencies, uint32_t position,
                        std::span<float> phases) {
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const CosSin turn = cos_sin(static_cast<double>(static_cast<float>(position) * frequencies[i]));
    phases[i] = turn.cos;
    phases[frequencies.size() + i] = turn.sin;
  }
}

// Turns each pair of channels i and i + size / 2. `out` may be `x`.
inline void rope(std::span<const float> x, const float* phases, std::span<float> out) {
  const size_t half = x.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const float a = x[i];
    const float b = x[half + i];
    out[i] = flush_tiny(a * phases[i] - b * phases[half + i]);
    out[half + i] = flush_tiny(b * phases[i] + a * phases[half + i]);
  }
}

}  // namespace thimble::core
