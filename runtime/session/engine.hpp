// What the sessions of a pool share. Scratch memory holds nothing from one call to the next, so
// sessions can take turns in any order.
#pragma once

#include <algorithm>
#include <span>

#include "backends/accelerator.hpp"
#include "runtime/kv/block_cache.hpp"
#include "runtime/kv/prefix_saver.hpp"
#include "runtime/memory/settings.hpp"
#include "runtime/model/transformer.hpp"
#include "runtime/session/sampler.hpp"
#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

struct Engine {
  Machine machine;
  uint32_t batch = 0;
  CacheIdentity identity;
  BlockCache cache;
  ModelCheck model_check;
  PrefixSaver saver;

  std::span<std::byte> scratch;  // the memory of the next four
  Tokenizer tokenizer;
  Transformer transformer;
  Sampler sampler;
  std::span<float> logits;

  LayerObserver observer;
  uint64_t reused_tokens = 0;
  uint64_t evaluated_tokens = 0;

  [[nodiscard]] const Model& model() const { return *machine.model; }

  // True if the model's file or the attached one has changed since this was last asked. What was
  // computed or copied in that time must not be kept.
  bool notice_changes() {
    const bool model_changed = model_check.notice_change();
    return cache.notice_change() || model_changed;
  }

  // Zeroes the scratch memory, and every block that is neither pinned nor held.
  void wipe() {
    if (saver.holds_unpinned()) saver.cancel();
    if (machine.device != nullptr) machine.device->wipe();
    cache.wipe();
    std::fill(scratch.begin(), scratch.end(), std::byte{0});
  }
};

}  // namespace thimble::core
