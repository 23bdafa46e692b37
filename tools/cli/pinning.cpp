#include "tools/cli/pinning.hpp"

#include "tools/cli/setup.hpp"

namespace thimble::tools {

bool Pinning::step() {
  check_request(session_.step(last_));
  progress_.set(last_.position);
  if (last_.stop == THIMBLE_STOP_NONE) return false;
  check_request(session_.pin());
  warn_of_skipped(last_.skipped_bytes);
  return true;
}

const Step& Pinning::finish() {
  while (!step()) {
  }
  return last_;
}

Status leave_pins_to_file(const Pool& pool, const FileStorage& file) {
  pool.unpin();
  return pool.attach(file.get());
}

}  // namespace thimble::tools
