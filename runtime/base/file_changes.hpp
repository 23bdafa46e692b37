// How the core, which has no files, learns that a file has changed under a mapping.
#pragma once

#include <cstdint>

namespace thimble::core {

// A number that grows whenever the file that is mapped at `address` may have changed. Whatever was
// read from it between two calls with the same result was read from one version of the file.
//
// The core's own definition is weak, and always returns 0. A program that maps its files with
// runtime/posix gets that of runtime/posix/file_watch.cpp in its place.
uint64_t count_file_changes(const void* address);

}  // namespace thimble::core
