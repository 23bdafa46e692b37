#include "runtime/base/pace.hpp"

#include <algorithm>

namespace thimble::core {

void Pace::begin_step() {
  spent_ = 0;
  is_paused_ = false;
}

void Pace::begin_job() { section_ = done_ = 0; }

bool Pace::enters(uint32_t section) {
  if (!has_limit()) return true;
  if (is_paused_ || section < section_) return false;
  if (section > section_) done_ = 0;
  section_ = section;
  asked_ = 0;
  return true;
}

// A step's first item is always allowed, so that no job can be stuck.
uint32_t Pace::afford(uint32_t items, uint64_t work_of_each) {
  if (!has_limit() || work_of_each == 0) return items;
  const uint64_t room = (limit_ - std::min(limit_, spent_)) / work_of_each;
  const uint64_t least = spent_ == 0 ? 1 : 0;
  const auto allowed = static_cast<uint32_t>(std::min<uint64_t>(items, std::max(room, least)));
  spent_ += allowed * work_of_each;
  return allowed;
}

Range Pace::take(uint32_t items, uint64_t work_of_each) {
  if (!has_limit()) return {0, items};
  if (is_paused_) return {};
  const uint32_t first = std::min(done_ - asked_, items);
  const uint32_t end = first + afford(items - first, work_of_each);
  done_ += end - first;
  asked_ += items;
  is_paused_ = end < items;
  return {first, end};
}

void Pace::reopen_stage() {
  if (!has_limit()) return;
  --done_;
  --asked_;
}

}  // namespace thimble::core
