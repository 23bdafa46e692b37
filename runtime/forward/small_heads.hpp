// Brings a layer's small heads into the form that tiles and kernels take, and back.
//
// Several small KV heads are joined into one vector, which is stored as any KV head is. A query is
// as wide as that vector, and zero outside its own KV head's channels, so its scores are its own.
// Of its output only those channels are kept. With two heads, A and B, to a tile, and each cut into
// its halves 1 and 2:
//
//   keys, values   | A1 | B1 | 0 | A2 | B2 | 0 |
//   a query of B   | 0  | B1 | 0 | 0  | B2 | 0 |
//
// So RoPE still turns channels i and i + size / 2. Most models have no zeros in the first line.
#pragma once

#include "backends/vector_ops.hpp"
#include "runtime/base/layout.hpp"
#include "runtime/forward/machine.hpp"

namespace thimble::core {

// One layer's vectors, with a row for each token.
struct HeadRows {
  Rows queries, keys, values;
  Rows attended;  // the output

  // For `rows` rows of any of the model's layers. It is empty if none has small heads.
  static HeadRows take_projected(const Shape& shape, uint32_t rows, Layout& layout);
  // The same memory, with rows as wide as this layer's matrices write and read them.
  [[nodiscard]] HeadRows as_projected(const LayerShape& layer) const;
};

// Applies the biases and the norms to some rows of `projected`, and fills those of `tiled` from
// them.
void spread_heads(const Machine& machine, const Layer& layer, Range rows, const HeadRows& projected,
                  const HeadRows& tiled);

// Fills some rows of `projected.attended`.
void gather_heads(const LayerShape& layer, Range rows, const HeadRows& tiled,
                  const HeadRows& projected);

}  // namespace thimble::core
