// A matrix as the metadata of a model, an encoder or an index describes it.
#pragma once

#include "codecs/weights.hpp"
#include "runtime/model/schema.hpp"

namespace thimble::core {

// Whether the matrix has this shape, is of a known type and lies within `data_bytes`.
bool is_sound_matrix(const schema::Matrix& stored, uint32_t rows, uint32_t columns,
                     size_t data_bytes);

// An empty matrix if `stored` is null.
Matrix to_matrix(const schema::Matrix* stored, std::span<const std::byte> data);

}  // namespace thimble::core
