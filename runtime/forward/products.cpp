#include "runtime/forward/products.hpp"

#include <algorithm>

namespace thimble::core {

void multiply(const Machine& machine, std::initializer_list<Product> products,
              const Activations& input) {
  // The panels are numbered on from one matrix to the next.
  uint32_t panels = 0;
  for (const Product& product : products) panels += product.matrix.panels();
  const auto multiply_range = [&](Range pairs, uint32_t) {
    const Range range{pairs.begin * kPanelsPerStrip, pairs.end * kPanelsPerStrip};
    uint32_t first = 0;
    for (const Product& product : products) {
      const uint32_t end = first + product.matrix.panels();
      const Range own{std::clamp(range.begin, first, end) - first,
                      std::clamp(range.end, first, end) - first};
      if (own.size() > 0) machine.backend->multiply(product.matrix, own, input, product.out);
      first = end;
    }
  };
  const uint32_t columns = products.begin()->matrix.columns;
  const Range pairs =
      machine.pace.take(ceil_div(panels, kPanelsPerStrip), work::of_strip(columns, input.tokens));
  // Some kernels take four panels at a time.
  machine.tasks.split_in_twos(pairs, ranges_per_thread(input.tokens), multiply_range);
}

}  // namespace thimble::core
