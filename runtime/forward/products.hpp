// Matrix products over all the rows of a batch, shared among the threads.
#pragma once

#include <initializer_list>

#include "backends/vector_ops.hpp"
#include "runtime/base/layout.hpp"
#include "runtime/forward/machine.hpp"

namespace thimble::core {

// Threads take panels in pairs. Some kernels multiply two together, and two give one strip of
// outputs, which can be quantized at once.
inline constexpr uint32_t kPanelsPerStrip = kStripSize / kPanelRows;

// One row is bound by memory, which streams best in long ranges. More rows are bound by arithmetic,
// and short ranges keep the threads level.
inline uint32_t ranges_per_thread(uint32_t rows) { return rows == 1 ? 2 : 8; }

inline Rows take_rows(uint32_t rows, uint32_t width, Layout& layout) {
  return {layout.take<float>(uint64_t{rows} * width), width};
}

inline std::span<ActivationStrip> take_strips(uint32_t rows, uint32_t width, Layout& layout) {
  return layout.take<ActivationStrip>(uint64_t{rows} * width / kStripSize);
}

struct Product {
  const Matrix& matrix;  // may be empty, but for the first
  float* out;            // [row of the batch][row of the matrix]
};

// The threads are handed all of the products at once.
void multiply(const Machine& machine, std::initializer_list<Product> products,
              const Activations& input);

}  // namespace thimble::core
