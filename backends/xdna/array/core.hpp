// The functions that design.py's cores call.
#pragma once

#include "backends/xdna/array/kernel.hpp"

extern "C" {
// Is called with a task's first packet, before that packet is fed.
void thimble_begin(thimble::core::xdna::CoreState* state, thimble::core::xdna::Result* result,
                   const int8_t* packet, int32_t row, int32_t* more_packets);
void thimble_feed(thimble::core::xdna::CoreState* state, thimble::core::xdna::Result* result,
                  const int8_t* packet);
}
