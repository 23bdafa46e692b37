// What the sessions of a pool share. Scratch memory holds nothing from one call to the next but a
// paused pass, so sessions can take turns in any order.
#pragma once

#include <span>

#include "backends/accelerator.hpp"
#include "runtime/forward/forward.hpp"
#include "runtime/kv/block_cache.hpp"
#include "runtime/kv/model_check.hpp"
#include "runtime/prefix/prefix_saver.hpp"
#include "runtime/session/sampler.hpp"
#include "runtime/text/tokenizer.hpp"

namespace thimble::core {

class Session;

struct Engine {
  Machine machine;
  CacheIdentity identity;
  BlockCache cache;
  ModelCheck model_check;
  PrefixSaver saver;
  Guards guards;

  uint32_t most_rows = 0;   // in one forward pass: the `batch` option
  uint32_t most_draft = 0;  // of those, the rows that are guesses
  std::span<Run> runs;      // room for the runs of one pass
  // Whose pass a step has left unfinished. Whoever needs the scratch memory sets this to null, and
  // that session then starts again.
  Session* paused = nullptr;
  bool tokenizer_spoils_pass = true;  // because they share their memory

  std::span<std::byte> scratch;  // the memory of the next four
  Tokenizer tokenizer;
  Forward forward;
  Sampler sampler;
  Rows logits;  // a row for each run, and for each guess

  uint64_t reused_tokens = 0;
  uint64_t evaluated_tokens = 0;

  [[nodiscard]] const Model& model() const { return *machine.model; }

  // True if the model's file or the attached one has changed since this was last asked. What was
  // computed or copied in that time must not be kept.
  bool notice_changes() {
    const bool model_changed = model_check.notice_change();
    return cache.notice_change() || model_changed;
  }

  // Of validating or sealing this many blocks, with a state.
  [[nodiscard]] uint64_t cache_work(uint32_t blocks) const {
    return work::of_caching(blocks, identity.format.block_bytes(), identity.state_bytes);
  }

  // Zeroes the scratch memory, and every block that is neither pinned nor held.
  void wipe() {
    if (saver.holds_unpinned()) saver.cancel();
    if (machine.device != nullptr) machine.device->wipe();
    cache.slots().wipe();
    paused = nullptr;
    std::fill(runs.begin(), runs.end(), Run{});
    guards.zero_parts(scratch);
  }
};

}  // namespace thimble::core
