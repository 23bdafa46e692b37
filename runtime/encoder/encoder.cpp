#include "runtime/encoder/encoder.hpp"

namespace thimble::core {
namespace {

bool has_sound_tensors(const Encoder& encoder) {
  const schema::Encoder& stored = *encoder.stored;
  const uint32_t hidden = encoder.shape.hidden_size;
  const uint32_t wide = encoder.shape.ffn_size;
  const auto matrix = [&](const schema::Matrix* part, uint32_t rows, uint32_t columns) {
    return is_sound_matrix(*part, rows, columns, encoder.data.size());
  };
  const auto dense = [&](const schema::Dense* part, uint32_t rows, uint32_t columns) {
    if (part == nullptr) return false;
    const size_t gains = view(part->gains()).size();
    return matrix(part->matrix(), rows, columns) && part->bias()->size() == rows &&
           (gains == 0 || (gains == columns && gains % kRotatedChannels == 0));
  };
  const auto norm = [&](const schema::LayerNorm* part) {
    return part->scale()->size() == hidden && part->bias()->size() == hidden;
  };
  bool ok = matrix(stored.embedding(), encoder.shape.vocabulary, hidden) &&
            matrix(stored.positions(), encoder.shape.positions, hidden) &&
            stored.segments()->size() == 2 * hidden && norm(stored.embedding_norm()) &&
            stored.norm_epsilon() >= kTiny && stored.norm_epsilon() <= 1;
  for (const schema::EncoderLayer* layer : *stored.layers()) {
    for (const auto* part : {layer->query(), layer->key(), layer->value(), layer->output()}) {
      ok = ok && dense(part, hidden, hidden);
    }
    ok = ok && dense(layer->up(), wide, hidden) && dense(layer->down(), hidden, wide) &&
         norm(layer->attention_norm()) && norm(layer->ffn_norm());
  }
  if (!encoder.is_reranker()) return ok;
  return ok && dense(stored.pooler(), hidden, hidden) &&
         view(stored.score_weights()).size() == hidden;
}

}  // namespace

Status EncoderShape::check() const {
  const auto is_width = [](uint32_t size) {
    return size > 0 && size <= 16384 && size % kStripSize == 0;
  };
  if (!is_width(hidden_size) || !is_width(ffn_size)) {
    return {THIMBLE_UNSUPPORTED, "an encoder's widths must be multiples of 32, up to 16,384"};
  }
  if (heads == 0 || hidden_size % heads != 0 || head_size() > 256 ||
      (head_size() != 32 && !turboquant::is_supported_size(head_size()))) {
    return {THIMBLE_UNSUPPORTED, "an encoder's heads must have 32, 64, 128 or 256 channels"};
  }
  if (layers == 0 || layers > 64 || vocabulary == 0 || vocabulary > 1U << 22U || positions < 8 ||
      positions > kMostEncoderTokens) {
    return {THIMBLE_UNSUPPORTED,
            "an encoder must have 1 to 64 layers, 8 to 8,192 positions and at most 2^22 tokens"};
  }
  return {};
}

Status Encoder::read(const schema::Encoder& metadata, std::span<const std::byte> weights) {
  if (metadata.pooling() > schema::Pooling::MAX) {
    return {THIMBLE_UNSUPPORTED, "the encoder needs a newer version of Thimble"};
  }
  stored = &metadata;
  data = weights;
  shape = {.layers = metadata.layers()->size(),
           .hidden_size = metadata.hidden_size(),
           .ffn_size = metadata.ffn_size(),
           .heads = metadata.heads(),
           .vocabulary = metadata.embedding()->rows(),
           .positions = metadata.positions()->rows()};
  THIMBLE_TRY(shape.check());
  if (!has_sound_tensors(*this)) return damaged("the encoder's tensors contradict its shape");
  return pieces.read(*metadata.pieces(), shape.vocabulary);
}

Status EncoderFile::open(std::span<const std::byte> bytes) {
  const schema::EncoderFile* root = nullptr;
  THIMBLE_TRY(file.open(kEncoderFile, bytes, root));
  return encoder.read(*root->encoder(), file.data());
}

}  // namespace thimble::core
