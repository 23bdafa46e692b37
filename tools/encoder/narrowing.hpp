// Rounds a packed encoder's matrices to fewer bits, so that it fits a small flash.
#pragma once

#include "runtime/encoder/encoder.hpp"
#include "tools/encoder/file_image.hpp"

namespace thimble::tools {

// The widest types that are kept. A matrix that has no more bits than that stays as it is.
struct EncoderWidths {
  core::WeightType layers = core::WeightType::kF16;
  core::WeightType vocabulary = core::WeightType::kF16;
  core::WeightType positions = core::WeightType::kF16;
};

// The most that the next function adds to an image's data.
uint64_t narrowed_bytes(const core::Encoder& encoder, const EncoderWidths& widths);

// Returns the metadata, whose offsets count from the start of the image's data.
std::unique_ptr<schema::EncoderT> add_narrowed(const core::Encoder& encoder,
                                               const EncoderWidths& widths, FileImage& image);

}  // namespace thimble::tools
