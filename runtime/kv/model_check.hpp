// Verifies a pool's model again while it is in use, a part at a time and round and round.
//
// The model is trusted until its file changes or a part fails. It is trusted again once every part
// in a row has passed, so a file that was only touched, or was put back, costs one round.
#pragma once

#include "runtime/kv/block_cache.hpp"

namespace thimble::core {

class ModelCheck {
 public:
  ModelCheck() = default;
  ModelCheck(const Model& model, BlockCache& cache)
      : model_(&model), cache_(&cache), changes_(model.changes_at_open) {}

  // True if the model's file has changed since this was last asked.
  bool notice_change();
  [[nodiscard]] bool is_trusted() const { return passed_ >= trusted_at_; }
  // While the model is trusted, this number changes only when it comes into doubt again.
  [[nodiscard]] uint64_t trusted_at() const { return trusted_at_; }

  // Checks the next part. Nobody can tell since when a part has been damaged, so a failure refuses
  // every block in the arena. The next step checks the same part again.
  Status step();

  // How many parts have passed so far, and how many will have after one more whole round.
  [[nodiscard]] uint64_t passed() const { return passed_; }
  [[nodiscard]] uint64_t after_a_round() const { return passed_ + model_->parts(); }
  [[nodiscard]] bool is_between_rounds() const { return passed_ % model_->parts() == 0; }

 private:
  const Model* model_ = nullptr;
  BlockCache* cache_ = nullptr;
  uint64_t changes_ = 0;
  uint64_t passed_ = 0;
  uint64_t trusted_at_ = 0;
};

}  // namespace thimble::core
