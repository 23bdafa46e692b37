// From a caller's options to the memory that they need, and to a pool in that memory.
#pragma once

#include "runtime/session/pool.hpp"

namespace thimble::core {

class Plan {
 public:
  // The model has to outlive this object.
  Status make(const Model& model, const thimble_options& options);

  [[nodiscard]] const thimble_plan& sizes() const { return sizes_; }
  // What the options' device has to reserve. It points into this object.
  [[nodiscard]] DeviceNeeds device_needs() const;

  // `options` are those that the plan was made from.
  Status create_pool(const thimble_options& options, const thimble_memory& memory,
                     Pool*& pool) const;

 private:
  const Model* model_ = nullptr;
  Settings settings_;
  LayerWidths device_widths_{};
  thimble_plan sizes_{};
};

// The longest context, up to the trained one, whose arena is at most `arena_bytes`.
Status longest_context(const Model& model, thimble_options options, uint64_t arena_bytes,
                       uint32_t& context);

}  // namespace thimble::core
