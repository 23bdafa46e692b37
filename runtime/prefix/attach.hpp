// Hands the blocks of a prefix file to a cache, if they were made as that cache's own are.
#pragma once

#include "runtime/kv/block_cache.hpp"

namespace thimble::core {

// The file takes the place of any before it. An empty or a refused one leaves none attached.
Status attach_file(BlockCache& cache, std::span<const std::byte> bytes);

}  // namespace thimble::core
