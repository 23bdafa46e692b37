// A BERT-style model, checked once when it is opened and then read in place. It lies in an encoder
// file, or within an index.
#pragma once

#include <span>
#include <string_view>

#include "backends/backend.hpp"
#include "runtime/encoder/checked_file.hpp"
#include "runtime/encoder/pieces.hpp"
#include "runtime/model/stored_matrix.hpp"

namespace thimble::core {

inline constexpr uint32_t kMostEncoderTokens = 8192;

// Everything but the weights' types and places.
struct EncoderShape {
  uint32_t layers = 0;
  uint32_t hidden_size = 0;
  uint32_t ffn_size = 0;
  uint32_t heads = 0;
  uint32_t vocabulary = 0;
  uint32_t positions = 0;

  [[nodiscard]] Status check() const;
  [[nodiscard]] uint32_t head_size() const { return hidden_size / heads; }
};

struct Encoder {
  // The matrices' offsets count from the start of `weights`.
  Status read(const schema::Encoder& metadata, std::span<const std::byte> weights);

  [[nodiscard]] std::string_view name() const { return view_text(stored->name()); }
  [[nodiscard]] bool is_reranker() const { return stored->pooling() == schema::Pooling::Score; }
  [[nodiscard]] Matrix matrix(const schema::Matrix* which) const { return to_matrix(which, data); }

  const schema::Encoder* stored = nullptr;
  std::span<const std::byte> data;
  EncoderShape shape;
  Pieces pieces;
};

struct EncoderFile {
  Status open(std::span<const std::byte> bytes);

  CheckedFile file;
  Encoder encoder;
};

}  // namespace thimble::core
