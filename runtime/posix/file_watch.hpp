// Keeps a mapped file that someone writes to, or cuts short, from ending the process or going
// unnoticed. It is what answers the core's count_file_changes.
//
// Reading a page that a file no longer has raises SIGBUS. While any mapping is watched, a handler
// puts zeros there, and the next count reports a change and maps the file again. A SIGBUS at any
// other address goes to the handler that was there before.
#pragma once

#include <cstddef>
#include <span>

namespace thimble::posix {

// `range` is a read-only mapping of the whole file. Returns 0 or an errno, as does the next.
int watch_mapping(std::span<std::byte> range, int descriptor);

// Replaces the first `bytes` of a watched mapping by a copy, which no change to the file reaches.
int copy_start_of_mapping(const void* data, size_t bytes);

// Does nothing for a range that is not watched.
void unwatch_mapping(const void* data);

}  // namespace thimble::posix
