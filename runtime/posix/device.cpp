// The C API of devices, and the table of their names.
#include "runtime/posix/device.hpp"

#include <cerrno>
#include <string>
#include <string_view>

#include "backends/metal/metal.hpp"
#include "backends/xdna/xdna.hpp"
#include "runtime/api/handles.hpp"

namespace thimble::posix {
namespace {

Device::Opener opener_of(std::string_view name, const char* image_folder) {
  if (name == "metal") return core::metal::open;
  if (name == "xdna") {
    return [folder = std::string(image_folder == nullptr ? "" : image_folder)](auto& made) {
      return core::xdna::open(folder.empty() ? nullptr : folder.c_str(), made);
    };
  }
  return nullptr;
}

}  // namespace

core::Status Device::open(Opener opener, std::unique_ptr<Device>& device) {
  std::unique_ptr<Device> made(new (std::nothrow) Device);
  if (!made) return {THIMBLE_SYSTEM, "the device cannot be created", ENOMEM};
  THIMBLE_TRY(core::to_status(opener(made->owned_)));
  made->accelerator = made->owned_.get();
  made->opener_ = std::move(opener);
  device = std::move(made);
  return {};
}

}  // namespace thimble::posix

namespace core = thimble::core;
using thimble::posix::Device;

thimble_status thimble_device_open(const char* name, const char* image_folder,
                                   thimble_device** device, thimble_error* error) {
  return core::answer(error, [&]() -> core::Status {
    THIMBLE_TRY(core::require(device));
    *device = nullptr;
    THIMBLE_TRY(core::require(name));
    Device::Opener opener = thimble::posix::opener_of(name, image_folder);
    if (!opener) return {THIMBLE_UNSUPPORTED, "the devices that Thimble knows are metal and xdna"};
    std::unique_ptr<Device> made;
    THIMBLE_TRY(Device::open(std::move(opener), made));
    *device = made.release();
    return {};
  });
}

const char* thimble_device_description(const thimble_device* device) {
  return device == nullptr ? "" : device->accelerator->description();
}

thimble_status thimble_device_reserve(const thimble_model* model, const thimble_options* options,
                                      thimble_memory* memory, thimble_error* error) {
  return core::answer(error, [&] {
    return core::write_struct(memory, [&](thimble_memory& out) -> core::Status {
      const core::Model* opened = core::unwrap(model);
      thimble_options given{};
      THIMBLE_TRY(core::require(opened));
      THIMBLE_TRY(core::read_struct(options, given));
      if (given.device == nullptr) return core::invalid("the options name no device");
      core::Plan plan;
      THIMBLE_TRY(plan.make(*opened, given));
      const core::DeviceNeeds needs = plan.device_needs();

      thimble_device& device = *given.device;
      device.memory = {};
      core::DeviceMemory made;
      THIMBLE_TRY(core::to_status(device.accelerator->reserve(needs, made)));
      device.memory = made;
      device.needs_hash = core::hash_of(needs);
      out = {0, made.arena.data(), made.arena.size(), made.kv.data(), made.kv.size()};
      return {};
    });
  });
}

void thimble_device_close(thimble_device* device) { delete static_cast<Device*>(device); }
