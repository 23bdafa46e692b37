#include "runtime/kv/model_check.hpp"

#include <utility>

#include "runtime/base/file_changes.hpp"

namespace thimble::core {

bool ModelCheck::notice_change() {
  const uint64_t before = std::exchange(changes_, count_file_changes(model_->file.data()));
  if (changes_ == before) return false;
  trusted_at_ = after_a_round();
  return true;
}

Status ModelCheck::step() {
  notice_change();
  const Status status = model_->verify_part(static_cast<size_t>(passed_ % model_->parts()));
  if (status.ok()) {
    ++passed_;
  } else {
    trusted_at_ = after_a_round();
    cache_->refuse_arena();
  }
  return status;
}

}  // namespace thimble::core
