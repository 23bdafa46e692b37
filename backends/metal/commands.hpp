// Records operations into the open command buffer. After the first that cannot be recorded, it
// records nothing more and keeps the reason.
#pragma once

#include <initializer_list>

#include "backends/metal/pipelines.hpp"
#include "backends/metal/workspace.hpp"

namespace thimble::core::metal {

// Where one layer's tiles are, for the positions being evaluated.
struct TileAccess {
  const LayerCodec& codec;
  Range positions;
  Binding block_phases;
  Binding places;     // [KV head][block]
  Binding elsewhere;  // what a place with kElsewhere is in
};

class Commands {
 public:
  Commands(Device& device, const Pipelines& pipelines, Workspace& workspace)
      : device_(device), pipelines_(pipelines), workspace_(workspace) {
    workspace.restart_staging();
  }

  DeviceStatus status() const { return status_; }
  Binding bind(std::span<const float> values) { return bind_bytes(std::as_bytes(values)); }
  Binding bind_block_phases(const LayerCodec& codec, Range positions);

  void store(const TileAccess& tiles, Binding keys, Binding values);
  // Leaves its result in Role::kAttended.
  void attend(const TileAccess& tiles, Binding queries);

  // Every layer, from Role::kResidual and back into it.
  void run_layers(const DecoderJob& job);
  // The logits of these tokens of the batch, into Role::kLogits.
  void compute_logits(const DecoderJob& job, Range tokens);

 private:
  struct Conditioned {
    Binding mean, first, gain, order, harm;
  };

  Binding bind_bytes(std::span<const std::byte> bytes);
  Conditioned bind_conditioning(const LayerCodec& codec, Side side);
  Binding bind_recent(const LayerCodec& codec);

  template <typename Arguments>
  void run(Kernel kernel, const Variant& variant, std::array<uint32_t, 3> groups,
           const Arguments& arguments, std::initializer_list<Binding> buffers,
           std::initializer_list<uint32_t> threadgroup_bytes = {});

  void normalise(const DecoderJob& job, std::span<const float> weights, Range tokens);
  void rotate_inputs(std::span<const float> gains, uint32_t tokens, Role rows);
  void multiply(const DecoderJob& job, const DecoderProjection& projection, uint32_t tokens,
                Role from, Role to, uint32_t combine);
  void project_heads(const DecoderJob& job, const DecoderProjection& projection, Binding phases,
                     Role to);

  Device& device_;
  const Pipelines& pipelines_;
  Workspace& workspace_;
  DeviceStatus status_;
};

}  // namespace thimble::core::metal
