#include "tools/encoder/narrowing.hpp"

namespace thimble::tools {
namespace {

// Calls visit(matrix, the type that it is to have) for each matrix of an embedding model.
template <typename Visit>
void for_each_narrowed(schema::EncoderT& encoder, const EncoderWidths& widths, Visit visit) {
  const auto narrow = [&](std::unique_ptr<schema::MatrixT>& matrix, core::WeightType widest) {
    const auto own = static_cast<core::WeightType>(matrix->type);
    visit(matrix, core::weight_bits(own) <= core::weight_bits(widest) ? own : widest);
  };
  narrow(encoder.embedding, widths.vocabulary);
  narrow(encoder.positions, widths.positions);
  for (const auto& layer : encoder.layers) {
    for (const auto* dense :
         {&layer->key, &layer->value, &layer->query, &layer->output, &layer->up, &layer->down}) {
      narrow((*dense)->matrix, widths.layers);
    }
  }
}

}  // namespace

uint64_t narrowed_bytes(const core::Encoder& encoder, const EncoderWidths& widths) {
  const std::unique_ptr<schema::EncoderT> metadata(encoder.stored->UnPack());
  uint64_t bytes = 0;
  for_each_narrowed(*metadata, widths, [&](const auto& matrix, core::WeightType type) {
    bytes += FileImage::room_for({nullptr, type, matrix->rows, matrix->columns});
  });
  return bytes;
}

std::unique_ptr<schema::EncoderT> add_narrowed(const core::Encoder& encoder,
                                               const EncoderWidths& widths, FileImage& image) {
  std::unique_ptr<schema::EncoderT> metadata(encoder.stored->UnPack());
  for_each_narrowed(*metadata, widths, [&](auto& matrix, core::WeightType type) {
    const core::Matrix source = {&encoder.data[matrix->offset],
                                 static_cast<core::WeightType>(matrix->type), matrix->rows,
                                 matrix->columns};
    if (type == source.type) {
      matrix->offset = image.add_bytes({source.data, source.bytes()});
      return;
    }
    matrix = image.add_matrix(
        {nullptr, type, source.rows, source.columns},
        [&](uint32_t row, std::span<float> values) { core::unpack_row(source, row, values); },
        encoder.name());
  });
  return metadata;
}

}  // namespace thimble::tools
