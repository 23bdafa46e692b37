// The object behind a thimble_device, which owns its accelerator.
#pragma once

#include <functional>
#include <memory>

#include "runtime/forward/device.hpp"
#include "runtime/thimble_posix.h"

namespace thimble::posix {

class Device : public thimble_device {
 public:
  using Opener = std::function<core::DeviceStatus(std::unique_ptr<core::Accelerator>&)>;

  // thimble_device_open knows only hardware. A test gives an opener of its own.
  static core::Status open(Opener opener, std::unique_ptr<Device>& device);

  // A device serves one pool. This opens the same hardware again, for another.
  static core::Status open_like(const thimble_device& other, std::unique_ptr<Device>& device) {
    return open(static_cast<const Device&>(other).opener_, device);
  }

 private:
  Opener opener_;
  std::unique_ptr<core::Accelerator> owned_;
};

}  // namespace thimble::posix
