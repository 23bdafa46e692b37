// A model on its way from an importer to a file: its metadata, and where to read each matrix.
#pragma once

#include <bitset>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/model/model.hpp"
#include "runtime/model/schema.hpp"
#include "tools/draft/tensors.hpp"

namespace thimble::tools {

// What the families, and the files of one family, differ in besides their shape.
struct Features {
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norms = false;
  bool tied_output = false;
  bool gemma = false;              // GELU, a scaled embedding, and a norm after each sublayer
  bool norms_from_zero = false;    // a norm's weight is stored less 1
  bool negative_decay = false;     // kDecayRate is minus the rate, and not its logarithm
  bool adjacent_rotation = false;  // RoPE pairs neighbouring channels, and not those of two halves
  bool fused_up = false;           // one tensor holds the gate and the up matrix
  bool gemma4 = false;           // unscaled scores, a norm on values, and a scale after each layer
  bool keys_are_values = false;  // in the layers with full attention, before their norms
};

// Granite's. None changes what the runtime does: each goes into a number that it has anyway.
struct Multipliers {
  float embedding = 1;
  float residual = 1;  // of all that a layer adds to the stream
  float scores = 1;    // on top of 1 / sqrt(head size)
  float logits = 1;
};

// All that an importer reads from a model's settings.
struct Blueprint {
  std::string_view family;
  core::Shape shape;  // as it was trained
  Features features;
  std::vector<float> rope;  // radians a position, for each pair of channels that turns
  std::vector<float> window_rope;
  float norm_epsilon = 1e-6F;
  float query_gain = 1;  // on top of 1 / sqrt(head size); it goes into the queries' norm
  float logit_cap = 0;
  Multipliers multipliers;
  std::bitset<core::kMaxLayers> unturned;  // the layers that have no RoPE
};

std::vector<float> rope_frequencies(double base, uint32_t channels);

inline std::string_view spelling_in(const schema::TokenizerT& tables, core::Token token) {
  return {reinterpret_cast<const char*>(tables.bytes.data()) + tables.starts[token],
          tables.starts[token + 1] - tables.starts[token]};
}

struct Draft {
  struct PendingMatrix {
    schema::MatrixT* stored;  // in `model`
    TensorReader reader;
    Role role;
    uint32_t layer;  // for the embedding and the output matrix, the number of layers

    [[nodiscard]] core::WeightType stored_type() const {
      return static_cast<core::WeightType>(stored->type);
    }
    [[nodiscard]] core::Matrix layout(core::WeightType type) const {
      return {nullptr, type, stored->rows, stored->columns};
    }
    // A DeltaNet's few gates keep 8 bits, since their errors add up over a text.
    [[nodiscard]] bool is_state_gate() const {
      return role == Role::kDecay || role == Role::kStrength;
    }
    // Rounds 16 rows to the nearest levels, or carries them over if they already have the type.
    void write_panel(core::WeightType type, uint32_t index, std::byte* panel) const;
  };

  // With no conditioning, no tokenizer and greedy sampling. The blueprint's shape must pass
  // check_trained_shape.
  Draft(const Blueprint& blueprint, const TensorSource& source);

  // Adds the chat format's, and puts them in order.
  void finish_end_tokens();

  // These give indices into `matrices`. A tied output matrix is the embedding.
  [[nodiscard]] std::vector<size_t> matrices_of(uint32_t layer) const;
  [[nodiscard]] size_t embedding_index() const { return matrices.size() - 1; }
  [[nodiscard]] size_t output_index() const { return embedding_index() - (tied_output ? 0 : 1); }

  // Of `matrices`.
  [[nodiscard]] uint64_t weight_count() const;

  core::Shape shape;  // as the runtime takes it
  bool tied_output;
  // Unless the user asks for a type, each matrix keeps the one that it has in its file.
  bool keeps_types = false;
  schema::ModelT model;
  std::vector<PendingMatrix> matrices;
  // Those of the per-layer embeddings are neither rotated nor calibrated, and are stored last.
  std::vector<PendingMatrix> per_layer_matrices;
  std::unique_ptr<PendingMatrix> table;        // its reader has a row for each token
  std::optional<core::WeightType> table_type;  // if it is not to be that of the other matrices
  // Gives back the memory that reading the source's mapped files has taken so far.
  std::function<void()> release_source = [] {};
};

}  // namespace thimble::tools
