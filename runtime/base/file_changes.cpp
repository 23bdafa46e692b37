#include "runtime/base/file_changes.hpp"

namespace thimble::core {

__attribute__((weak)) uint64_t count_file_changes(const void* /*address*/) { return 0; }

}  // namespace thimble::core
