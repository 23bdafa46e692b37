// A model file, checked once when it is opened and then read in place with no further checks.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "backends/head_codec.hpp"
#include "codecs/kv_tile.hpp"
#include "codecs/turboquant.hpp"
#include "codecs/weights.hpp"
#include "runtime/base/container.hpp"
#include "runtime/model/chat_format.hpp"
#include "runtime/model/shape.hpp"
#include "runtime/model/vocabulary.hpp"

namespace thimble::schema {
struct Model;
}

namespace thimble::core {

// By schema::Architecture, or null past its end. The file of any other family spells out its name.
const char* numbered_family(size_t number);

// What `pack` learnt of one side of a layer.
struct Calibration : Conditioning {
  float sensitivity = 0;
  uint8_t auto_bits = 0;
};

struct Projection {
  Matrix matrix;
  std::span<const float> bias;  // may be empty, as may the next
  std::span<const float> norm;  // of each head, or of the whole of a layer's output
};

// A layer's share of the per-layer embeddings, with the two parts that all layers have in common.
struct PerLayerWeights {
  Matrix projection, gate;
  Projection output;
  std::span<const float> norm;
  Matrix records;
};

// runtime/model/model.fbs says which kind of layer has which parts. The others are empty.
struct Layer {
  uint32_t index = 0;
  uint32_t owner = 0;  // of the tiles that it reads, and of `keys` and `values`
  LayerShape shape;
  std::span<const float> attention_norm;
  Projection query, key, value, output;
  Matrix output_gate;
  Calibration keys, values;
  Matrix input, decay, strength;
  std::span<const float> convolution, decay_bias, decay_rate, state_norm;
  std::span<const float> ffn_norm;
  Matrix gate, up, down;
  std::span<const float> down_norm;
  InputGains gains;
  bool unturned = false;
  float stream_scale = 1;
  PerLayerWeights per_layer;

  [[nodiscard]] bool is_shared() const { return owner != index; }
};

struct Sampling {
  float temperature = 0;
  uint32_t top_k = 0;
  float top_p = 0;
  float min_p = 0;
  float repetition_penalty = 0;
};

struct Measurement {
  std::string_view setting;
  float bits = 0;
  float harm = 0;
  float kl = 0;
  float recall_kl = 0;  // negative if it was not measured
  bool is_banded = false;
};

class Model {
 public:
  Status open(std::span<const std::byte> bytes);
  // Checks the next part of the weights.
  Status verify_step();
  [[nodiscard]] bool verified() const { return verified_parts_ == parts() - 1; }

  // The file is checked in parts: kChecksumBytes of weights each, and last the metadata.
  [[nodiscard]] size_t parts() const { return ceil_div(eager_data().size(), kChecksumBytes) + 1; }
  Status verify_part(size_t index) const;

  // The table of per-layer embeddings is in none of those parts, so that it can stay in the file.
  // A token's record is checked whenever it is about to be read.
  [[nodiscard]] Matrix per_layer_records() const;
  [[nodiscard]] size_t record_bytes() const;  // of one token
  Status verify_records(std::span<const Token> tokens) const;

  [[nodiscard]] Layer layer(uint32_t index) const;
  [[nodiscard]] std::span<const float> rope_frequencies(LayerKind kind) const;
  [[nodiscard]] float rope_gain() const;
  [[nodiscard]] bool has_unturned_layers() const;
  // 0 if there is none.
  [[nodiscard]] float logit_cap() const;
  // Whether the layers of this kind have the tables that banded tiles need.
  [[nodiscard]] bool has_bands(LayerKind kind) const;
  [[nodiscard]] float auto_budget() const;
  // From f16 weights. Negative if it was not measured.
  [[nodiscard]] float weights_kl() const;
  [[nodiscard]] uint32_t default_context() const;
  // Whether it was packed to fit a size, with the arena for that context.
  [[nodiscard]] bool is_fitted() const;
  [[nodiscard]] uint32_t measurement_count() const;
  [[nodiscard]] Measurement measurement(uint32_t index) const;

  // Set by `open`.
  const char* architecture = "";
  Shape shape;
  uint64_t identity = 0;            // changes with any byte of the file
  std::span<const std::byte> file;  // without any bytes after its end
  uint64_t changes_at_open = 0;     // of count_file_changes
  float norm_epsilon = 0;
  float embedding_scale = 1;
  Activation activation = kSilu;
  uint64_t rotation_seed = 0;
  Matrix embedding;
  Matrix output;
  std::span<const float> embedding_gains, output_gains;  // empty unless the matrix is rotated
  std::span<const float> output_norm;
  std::span<const Token> end_tokens;
  Vocabulary vocabulary;
  ChatFormat chat;
  Sampling sampling;

 private:
  Status read_shape();
  [[nodiscard]] Status check_weights() const;
  // The data, up to the table of per-layer embeddings.
  [[nodiscard]] std::span<const std::byte> eager_data() const;

  const schema::Model* metadata_ = nullptr;
  std::span<const std::byte> data_;
  const std::byte* data_checksums_ = nullptr;  // need not be 8-byte aligned
  size_t verified_parts_ = 0;
};

}  // namespace thimble::core
