// What stays the same from one forward pass to the next: the model, and what it runs on.
#pragma once

#include <array>
#include <span>

#include "backends/backend.hpp"
#include "runtime/base/pace.hpp"
#include "runtime/base/tasks.hpp"
#include "runtime/forward/work.hpp"
#include "runtime/kv/state_layout.hpp"
#include "runtime/model/model.hpp"

namespace thimble::core {

class Accelerator;

// Tells the caller, who has the clock, which operation begins.
struct Trace {
  void (*callback)(void*, thimble_operation) = nullptr;
  void* user = nullptr;

  void operator()(thimble_operation operation) const {
    if (callback != nullptr) callback(user, operation);
  }
};

template <typename T>
struct ByAttendingKind {
  T full, window;

  T& operator[](LayerKind kind) { return kind == LayerKind::kWindow ? window : full; }
  const T& operator[](LayerKind kind) const { return kind == LayerKind::kWindow ? window : full; }
};

struct Machine {
  const Model* model = nullptr;
  const Backend* backend = nullptr;
  Accelerator* device = nullptr;
  Tasks tasks;
  Trace trace;
  mutable Pace pace;        // the one part that changes, and only if steps have a limit
  KvFormat window_format;   // of the ring that a state starts with
  uint32_t ring_tiles = 0;  // at least Shape::ring_tiles
  StateLayout state;
  ByAttendingKind<turboquant::Rotation> rotations;
  ByAttendingKind<std::span<float>> block_phases;  // rope_phases of each block's first position
  std::span<float> unturned_phases;                // the same for layers with no RoPE

  [[nodiscard]] const Shape& shape() const { return model->shape; }
};

}  // namespace thimble::core
