// The CPU backend that a caller has named, once it has shown that it computes the defined bits.
#pragma once

#include "backends/known_answer.hpp"
#include "runtime/base/status.hpp"

namespace thimble::core {

inline Status choose_backend(const char* name, const Backend*& backend) {
  backend = find_backend(name == nullptr ? "auto" : name);
  if (backend == nullptr) {
    return {THIMBLE_UNSUPPORTED,
            "the backend is not in this build, or this processor cannot run it; metal and xdna "
            "are opened with thimble_device_open"};
  }
  if (!gives_known_answer(*backend)) {
    return {THIMBLE_UNSUPPORTED,
            "this build does not compute Thimble's arithmetic: compile it with -ffp-contract=off "
            "and no fast math, and leave floats rounding to nearest"};
  }
  return {};
}

}  // namespace thimble::core
