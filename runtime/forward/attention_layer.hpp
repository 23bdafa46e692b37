// The attention sublayer, up to its output matrix: projects every row, and then, run by run, stores
// the keys and values and attends.
#pragma once

#include "runtime/forward/attention.hpp"
#include "runtime/forward/batch.hpp"
#include "runtime/forward/products.hpp"
#include "runtime/forward/small_heads.hpp"

namespace thimble::core {

// One layer's vectors. The two forms are the same rows, unless the layer has small heads.
struct AttentionRows {
  HeadRows projected;  // as the matrices write and read them
  HeadRows tiled;      // as attention does
  Rows gates;          // of no width, unless the model gates its attention
};

class AttentionLayer {
 public:
  AttentionLayer() = default;
  AttentionLayer(const Machine& machine, uint32_t context, uint32_t most_rows, Layout& layout);

  // After `mix`, the tiled queries and keys are those after RoPE.
  [[nodiscard]] AttentionRows rows(const Layer& layer) const;

  // Fills rows(layer).projected.attended, but for rows that can reach neither the cache nor any
  // logits.
  Status mix(const Layer& layer, const Batch& batch, const Activations& input,
             const Rows& phases) const;

 private:
  struct Part;

  void prepare_head(const Layer& layer, const Projection& projection, uint32_t head,
                    const float* phases, std::span<float> vector) const;
  [[nodiscard]] bool prepare_and_store(const Part& part, Side side, uint32_t head) const;
  Status store(const Part& part) const;
  Status attend(const Part& part, bool needs_output) const;

  const Machine* machine_ = nullptr;
  AttentionRows widest_;
  Attention attention_;
};

}  // namespace thimble::core
