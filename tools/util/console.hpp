// The command's observer, which writes to stderr. Progress is a bar on a terminal, and otherwise a
// line every ten seconds, so that logs stay short.
#pragma once

#include "runtime/thimble_hosted.h"

namespace thimble::tools {

extern const thimble_observer kConsole;

}  // namespace thimble::tools
