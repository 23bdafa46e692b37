// The residual stream: a row for each token, which every sublayer reads normalised and adds to.
#pragma once

#include "runtime/forward/batch.hpp"
#include "runtime/forward/products.hpp"

namespace thimble::core {

class Residual {
 public:
  Residual() = default;
  Residual(const Machine& machine, uint32_t most_rows, Layout& layout);

  [[nodiscard]] const Rows& rows() const { return stream_; }
  // What the rows started as, if the model has per-layer embeddings.
  [[nodiscard]] const Rows& embedded() const { return embedded_; }
  // The rope_phases of each row's position, times the model's rope_gain.
  [[nodiscard]] const Rows& phases(LayerKind kind) const { return phases_[kind]; }

  // Starts each row as its token's embedding.
  void embed(const Batch& batch) const;

  // These two make a matrix's input, which is rotated if it has `gains`. It is valid until the next
  // call. The first keeps `to` rows of its last result, and puts the rows `from` after them. The
  // second rotates `rows` in place.
  [[nodiscard]] Activations normalise(std::span<const float> weights, std::span<const float> gains,
                                      Range from, uint32_t to = 0) const;
  [[nodiscard]] Activations quantize(const Rows& rows, std::span<const float> gains,
                                     uint32_t count) const;

  // Adds a projection of `input`, with its bias and its norm if it has them.
  void add(const Projection& projection, const Activations& input) const;
  void scale(float factor, uint32_t rows) const;

 private:
  // Of a stage that takes so many rows one at a time, those that this step does.
  [[nodiscard]] Range due_rows(uint32_t count, uint32_t width) const;

  const Machine* machine_ = nullptr;
  ByAttendingKind<Rows> phases_;
  Rows stream_, embedded_;
  Rows work_;  // the normalised stream, and later the projection that is added to it
  std::span<ActivationStrip> strips_;
};

}  // namespace thimble::core
