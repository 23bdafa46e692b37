// Keeps a text in the cache through evictions, wipes and saves.
#pragma once

#include "runtime/kv/chain.hpp"

namespace thimble::core {

// Pins a chain's blocks, which are all sealed. With a state, it also pins the checkpoint at the
// chain's end and, if that leaves a state to spare, the checkpoint before that one.
Status pin_chain(const Chain& chain);

}  // namespace thimble::core
