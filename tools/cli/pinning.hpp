// Evaluates a text and pins it, for every command that does so.
#pragma once

#include <string>

#include "tools/util/hosted.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {

class Pinning {
 public:
  // The session has started a request that only evaluates. `label` is for the progress bar.
  Pinning(const Session& session, const std::string& label)
      : session_(session), progress_(label, session.tokens().size()) {}

  // True when the text is pinned.
  bool step();
  // Takes all the steps that are left.
  const Step& finish();
  [[nodiscard]] const Step& last() const { return last_; }

 private:
  const Session& session_;
  Progress progress_;
  Step last_;
};

// Call this after a save. From then on the file's pins keep their text, and the arena is free for
// others.
Status leave_pins_to_file(const Pool& pool, const FileStorage& file);

}  // namespace thimble::tools
