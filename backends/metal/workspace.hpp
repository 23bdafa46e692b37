// Every buffer of a pool, and the way from a processor's pointer to a kernel's binding.
#pragma once

#include <optional>

#include "backends/decoder.hpp"
#include "backends/metal/device.hpp"

namespace thimble::core::metal {

enum class Role : uint8_t {
  // The runtime's.
  kArena,
  kKv,
  // The backend's own buffers.
  kTables,
  kLayerPlaces,  // [KV head][block], for `store` and `attend`
  kModelPlaces,  // [layer][KV head][block], for `evaluate`
  kNotFinite,
  // The buffers from here on hold something of the tokens.
  kStaging,     // copies of small inputs that lie in no buffer
  kTileCopies,  // of one layer's tiles that lie in a file, for `attend`
  kResidual,
  kNormed,
  kQueries,
  kKeys,
  kValues,
  kPrepared,
  kPartials,
  kAttended,
  kGate,
  kLogits,
  // Shared, and not allocated.
  kWeights,
  kFile,
};

// A batch's logits are read back this many rows at a time.
inline constexpr uint32_t kLogitRows = 32;

class Workspace {
 public:
  explicit Workspace(Device& device) : device_(device) {}
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { release(); }

  static uint64_t working_bytes(const DeviceNeeds& needs);
  DeviceStatus reserve(const DeviceNeeds& needs);
  void release();
  void wipe() const;

  // Its `widths` are not kept. All is zero while nothing is reserved.
  [[nodiscard]] const DeviceNeeds& needs() const { return needs_; }
  [[nodiscard]] uint32_t blocks() const { return ceil_div(needs_.context, kTileTokens); }
  // How many tokens' partial results fit, if each has this many parts.
  [[nodiscard]] uint32_t tokens_at_once(uint32_t parts) const;

  [[nodiscard]] const Buffer& buffer(Role role) const {
    return buffers_[static_cast<size_t>(role)];
  }
  [[nodiscard]] Binding at(Role role, size_t offset = 0) const {
    return {buffer(role).handle, offset};
  }
  // Nothing unless the bytes are in the weights or the arena.
  [[nodiscard]] std::optional<Binding> bind_in_place(std::span<const std::byte> bytes) const;
  // That, or else a copy that lasts until `restart_staging`. Nothing if the copy does not fit.
  std::optional<Binding> bind(std::span<const std::byte> bytes);
  void restart_staging() { staged_ = 0; }

  // Fills kLayerPlaces for these blocks. With `copy`, tiles in a file go to kTileCopies.
  DeviceStatus place_layer(const AttentionJob& job, Range blocks, bool copy);
  // Brings kModelPlaces and kFile up to date.
  DeviceStatus place_model(const DecoderJob& job);

 private:
  static constexpr size_t kRoles = static_cast<size_t>(Role::kFile) + 1;

  DeviceStatus share(Role role, std::span<const std::byte> bytes);
  void release(Role role);
  [[nodiscard]] std::optional<size_t> offset_in(Role role, const std::byte* data, size_t bytes,
                                                size_t alignment) const;
  [[nodiscard]] std::optional<uint32_t> place_in(Role role, const std::byte* tile,
                                                 size_t bytes) const;

  Device& device_;
  DeviceNeeds needs_;
  std::array<Buffer, kRoles> buffers_{};
  size_t staged_ = 0;
  uint32_t placed_blocks_ = 0;  // that have been written in kModelPlaces
  uint64_t file_epoch_ = 0;
};

}  // namespace thimble::core::metal
