// Makes a thimble_storage of an object that has its five operations as methods.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/thimble.h"

namespace thimble::core {

template <typename Store>
thimble_storage storage_callbacks(Store* store) {
  return {sizeof(thimble_storage),
          store,
          [](void* user, const void** data, size_t* size) {
            const std::span<const std::byte> content = static_cast<Store*>(user)->view();
            *data = content.data();
            *size = content.size();
          },
          [](void* user, uint64_t size) { return static_cast<Store*>(user)->begin(size); },
          [](void* user, const void* data, size_t size) {
            return static_cast<Store*>(user)->append({static_cast<const std::byte*>(data), size});
          },
          [](void* user) { return static_cast<Store*>(user)->commit(); },
          [](void* user) { static_cast<Store*>(user)->abort(); }};
}

}  // namespace thimble::core
