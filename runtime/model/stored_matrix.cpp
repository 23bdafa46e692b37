#include "runtime/model/stored_matrix.hpp"

#include "runtime/base/container.hpp"

namespace thimble::core {

bool is_sound_matrix(const schema::Matrix& stored, uint32_t rows, uint32_t columns,
                     size_t data_bytes) {
  const Matrix expected{nullptr, static_cast<WeightType>(stored.type()), rows, columns};
  return is_weight_type(stored.type()) && stored.rows() == rows && stored.columns() == columns &&
         stored.offset() % kFileAlignment == 0 && stored.offset() <= data_bytes &&
         expected.bytes() <= data_bytes - stored.offset();
}

Matrix to_matrix(const schema::Matrix* stored, std::span<const std::byte> data) {
  if (stored == nullptr) return {};
  return {data.data() + stored->offset(), static_cast<WeightType>(stored->type()), stored->rows(),
          stored->columns()};
}

}  // namespace thimble::core
