// The interface to hardware that is not the processor. It is coarser than a CPU backend's, since a
// dispatch is costly, and every call can fail. What an accelerator does not take stays on the CPU.
//
// Results are held to a tolerance of the scalar backend's, not to its bits, so each accelerator has
// an arithmetic id of its own. Only opening one and `reserve` may allocate. After a failed call the
// next one works again, or fails with a status.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/backend.hpp"
#include "backends/head_codec.hpp"

namespace thimble::core {

enum class DeviceFault : uint8_t {
  kNone,
  kUnavailable,  // no such device, driver or array image
  kUnsupported,  // a shape or a format that its kernels do not take
  kNoMemory,
  kTimeout,
  kFailed,
  kNonFinite,
};

struct [[nodiscard]] DeviceStatus {
  DeviceFault fault = DeviceFault::kNone;
  const char* detail = "";  // a static string
  int32_t error_number = 0;

  [[nodiscard]] constexpr bool ok() const { return fault == DeviceFault::kNone; }
};

// The most that a pool will ask of a device.
struct DeviceNeeds {
  uint32_t layers = 0, heads = 0, kv_heads = 0, head_size = 0;
  uint32_t hidden_size = 0, ffn_size = 0, vocabulary = 0;
  uint32_t context = 0, batch = 0;
  std::span<const Widths> widths;  // of each layer; kNoWidths if it has no full attention
  uint64_t arena_bytes = 0;        // without the KV blocks
  uint64_t kv_bytes = 0;
  // The model file, to be read in place. Empty if there will be no call of `evaluate`.
  std::span<const std::byte> weights;
};

// Both are 64-byte aligned, and last until the next `reserve` or the device's end.
struct DeviceMemory {
  std::span<std::byte> arena, kv;
};

// Where a sequence's tiles are: in DeviceMemory::kv, or in a prefix file, which is read-only and
// need not be aligned beyond 8 bytes. Those of the positions being evaluated are never in a file.
struct TileTable {
  const void* user = nullptr;
  const std::byte* (*find)(const void* user, uint32_t layer, uint32_t head,
                           uint32_t block) = nullptr;
};

// A full-attention layer, at the positions that are being evaluated. If it is banded, they are of
// one block, and its recent window is in DeviceMemory::arena.
struct AttentionJob {
  uint32_t layer = 0;
  uint32_t heads = 0, kv_heads = 0;
  LayerCodec codec;
  Range positions;
  TileTable tiles;

  [[nodiscard]] const std::byte* tile(uint32_t head, uint32_t block) const {
    return tiles.find(tiles.user, layer, head, block);
  }
};

struct DecoderJob;

class Accelerator {
 public:
  Accelerator() = default;
  Accelerator(const Accelerator&) = delete;
  Accelerator& operator=(const Accelerator&) = delete;
  virtual ~Accelerator() = default;

  // "metal" or "xdna", and over a simulator "metal-simulator" or "xdna-simulator".
  [[nodiscard]] virtual const char* name() const = 0;
  // What the system calls the hardware and its driver, for a report.
  [[nodiscard]] virtual const char* description() const = 0;
  [[nodiscard]] virtual uint32_t arithmetic_id() const = 0;

  // What `reserve` takes besides the arena and the KV blocks.
  [[nodiscard]] virtual uint64_t working_bytes(const DeviceNeeds& needs) const = 0;
  // Makes every buffer, in place of those of an earlier call.
  virtual DeviceStatus reserve(const DeviceNeeds& needs, DeviceMemory& memory) = 0;

  // Writes keys (after RoPE) and values, which are [token][KV head][channel], into their tiles. The
  // processor may have written other rows of those tiles since the last call.
  virtual DeviceStatus store(const AttentionJob& job, const float* keys, const float* values) = 0;
  // `queries` (after RoPE) and `out` are [token][head][channel]. Rows after a query's own position
  // may hold anything.
  virtual DeviceStatus attend(const AttentionJob& job, const float* queries, float* out) = 0;

  // Called before the runtime touches a pool's memory. A device that can still write to it after a
  // failed call, as after a timeout, fails this until it cannot.
  virtual DeviceStatus settle() { return {}; }
  // Zeroes what its own buffers hold of the tokens so far, for thimble_session_wipe.
  virtual void wipe() {}

  // Whether it can run all the layers of a plain decoder, in place of the two calls above.
  [[nodiscard]] virtual bool evaluates() const { return false; }
  virtual DeviceStatus evaluate(const DecoderJob& /*job*/) {
    return {DeviceFault::kUnsupported, "the device runs only attention"};
  }
};

}  // namespace thimble::core
