// Between the runtime and an accelerator: what a pool asks of it, and a layer's jobs.
#pragma once

#include "backends/accelerator.hpp"
#include "runtime/forward/attention.hpp"

// What the core sees of a device. runtime/posix/device.hpp has the part that owns it.
struct thimble_device {  // NOLINT(readability-identifier-naming): the C API's handle
  thimble::core::Accelerator* accelerator = nullptr;
  // These two describe the last reservation that succeeded, if none has failed since.
  thimble::core::DeviceMemory memory;
  uint64_t needs_hash = 0;
};

namespace thimble::core {

Status to_status(const DeviceStatus& status);

// A device's blocks depend on the processor's arithmetic too, which does the rest of a layer.
inline uint32_t arithmetic_of(const Accelerator* device) {
  return device == nullptr ? kArithmeticId : device->arithmetic_id() + ((kArithmeticId - 1) << 8U);
}

// Tells one reservation from another.
uint64_t hash_of(const DeviceNeeds& needs);

// A device sets itself up for one shape of full-attention layer.
Status check_for_device(const Shape& shape);

// Fails while a call that timed out may still be writing to the pool's memory.
Status settle_device(const Machine& machine);

// Window layers keep their tiles in a ring, and stay on the processor.
inline bool is_offloaded(const Machine& machine, const LayerRun& run) {
  return machine.device != nullptr && !run.has_window();
}

// The job points to `run`.
AttentionJob attention_job(const LayerRun& run);

// Stores the run's keys and values and, unless `out` is null, attends.
Status attend_on_device(const Machine& machine, const LayerRun& run, const float* queries,
                        const float* keys, const float* values, float* out);

}  // namespace thimble::core
