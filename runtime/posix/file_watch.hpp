// Keeps a mapped file that someone writes to, or cuts short, from ending the process or going
// unnoticed. It is what answers the core's count_file_changes.
//
// Reading a page that a file no longer has raises SIGBUS. While any mapping is watched, a handler
// puts zeros there, and the next count reports a change and maps the file again. A SIGBUS at any
// other address goes to the handler that was there before. A count that finds the file shorter puts
// the zeros there itself, so only a cut in the middle of a step needs the handler.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace thimble::posix {

// `range` is a read-only mapping of the file from `offset` on, and both start a page. Returns 0 or
// an errno, as do the next two.
int watch_mapping(std::span<std::byte> range, int descriptor, uint64_t offset);

// Replaces a watched mapping, up to `bytes` after `data`, by a copy that no change to the file
// reaches.
int copy_start_of_mapping(const void* data, size_t bytes);

// Fills `bytes`, as far as the file goes.
int read_at(int descriptor, uint64_t offset, std::span<std::byte> bytes);

// Does nothing for a range that is not watched.
void unwatch_mapping(const void* data);

}  // namespace thimble::posix
