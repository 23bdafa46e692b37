// From the sizes that a model was trained with to those that the runtime takes.
#pragma once

#include "runtime/model/schema.hpp"
#include "runtime/model/shape.hpp"
#include "tools/draft/tensors.hpp"

namespace thimble::tools {

// Whether Thimble can run a model of these sizes.
core::Status check_trained_shape(const core::Shape& trained);

// Joins small KV heads into tiles, and rounds widths up to whole strips. `trained` must pass the
// check above.
core::Shape runnable_shape(const core::Shape& trained);

// Brings the vectors that act on the residual stream to the model's hidden size.
void pad_stream(uint32_t trained_size, schema::ModelT& model);

// A matrix of `rows` by `columns`, which reads as zeros beyond them.
TensorReader zero_padded(const TensorReader& matrix, uint32_t rows, uint32_t columns);

}  // namespace thimble::tools
