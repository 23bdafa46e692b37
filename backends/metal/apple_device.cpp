// Objects from a method whose name starts with `new` are ours to release. The others belong to the
// autorelease pool, which each function that gets one pushes for itself, since callers have none.
#include "backends/metal/apple_device.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <mutex>
#include <new>
#include <thread>

#include "backends/metal/arguments.hpp"
#include "metal_source.hpp"

namespace thimble::core::metal {
namespace {

using Id = void*;
using Integer = long;            // NSInteger
using Unsigned = unsigned long;  // NSUInteger
using Bool = signed char;        // BOOL is this or bool, and either is a byte of 0 or 1

struct Size {  // MTLSize
  Unsigned width, height, depth;
};

constexpr Integer kFamilyApple7 = 1007;    // M1 and A14, the first with SIMD-group reductions
constexpr Unsigned kLanguage23 = 0x20003;  // that of macOS 11, the first for the M1
constexpr Unsigned kDataTypeUInt = 33;
constexpr Unsigned kStorageShared = 0;  // with hazards tracked, and the default cache mode
constexpr Unsigned kStatusCompleted = 4;
constexpr Unsigned kStatusError = 5;
constexpr Integer kErrorOutOfMemory = 8;

// A status holds only a string that lasts for ever, so Metal's first few reasons are kept.
const char* explain(const char* what, const char* why) {
  using Text = std::array<char, 1024>;
  static std::array<Text, 16> kept;
  static std::mutex mutex;
  Text text{};
  std::snprintf(text.data(), text.size(), "%s: %s", what, why);
  const std::scoped_lock lock(mutex);
  for (Text& slot : kept) {
    if (slot[0] == '\0') slot = text;
    if (slot == text) return slot.data();
  }
  return what;
}

class Pool {
 public:
  explicit Pool(const ObjcRuntime& runtime) : runtime_(runtime), mark_(runtime.push_pool()) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { runtime_.pop_pool(mark_); }

 private:
  const ObjcRuntime& runtime_;
  void* mark_;
};

class AppleDevice final : public Device {
 public:
  explicit AppleDevice(const ObjcRuntime& runtime)
      : runtime_(runtime),
        set_pipeline_(runtime.selector("setComputePipelineState:")),
        set_bytes_(runtime.selector("setBytes:length:atIndex:")),
        set_buffer_(runtime.selector("setBuffer:offset:atIndex:")),
        set_threadgroup_(runtime.selector("setThreadgroupMemoryLength:atIndex:")),
        dispatch_(runtime.selector("dispatchThreadgroups:threadsPerThreadgroup:")) {}

  ~AppleDevice() override {
    const Pool pool(runtime_);
    for (Id object : {commands_, queue_, library_, device_}) send<void>(object, "release");
  }

  DeviceStatus open() {
    const Pool pool(runtime_);
    device_ = runtime_.create_device();
    if (device_ == nullptr) return {DeviceFault::kUnavailable, "this system has no Metal device"};
    if (send<Bool>(device_, "supportsFamily:", kFamilyApple7) == 0) {
      return {DeviceFault::kUnavailable, "the Metal backend needs an M1, an A14 or a later GPU"};
    }
    Id process = send(runtime_.get_class("NSProcessInfo"), "processInfo");
    std::snprintf(description_.data(), description_.size(), "%s, system %s",
                  text_of(send(device_, "name")),
                  text_of(send(process, "operatingSystemVersionString")));

    // The kernels rely on infinities and NaNs, which fast math assumes away.
    Id options = send(runtime_.get_class("MTLCompileOptions"), "new");
    send<void>(options, "setFastMathEnabled:", Bool{0});
    send<void>(options, "setLanguageVersion:", kLanguage23);
    Id error = nullptr;
    library_ = send(device_, "newLibraryWithSource:options:error:", string_of(kMetalSource),
                    options, &error);
    send<void>(options, "release");
    if (library_ == nullptr) return failure("the Metal kernels did not compile", error);
    queue_ = send(device_, "newCommandQueue");
    if (queue_ == nullptr) return {DeviceFault::kNoMemory, "Metal gave no command queue"};
    return {};
  }

  [[nodiscard]] bool is_simulated() const override { return false; }
  [[nodiscard]] const char* description() const override { return description_.data(); }
  [[nodiscard]] size_t page_bytes() const override {
    return static_cast<size_t>(sysconf(_SC_PAGESIZE));
  }

  DeviceStatus make_pipeline(const PipelineRequest& request, void*& pipeline) override {
    const Pool pool(runtime_);
    Id constants = send(runtime_.get_class("MTLFunctionConstantValues"), "new");
    for (Unsigned index = 0; index < request.constants.size(); ++index) {
      send<void>(constants, "setConstantValue:type:atIndex:", &request.constants[index],
                 kDataTypeUInt, index);
    }
    Id error = nullptr;
    Id function =
        send(library_, "newFunctionWithName:constantValues:error:", string_of(request.kernel),
             constants, &error);
    send<void>(constants, "release");
    if (function == nullptr) return failure("a Metal kernel could not be specialised", error);

    // Told the size of a threadgroup, the compiler keeps to the registers that it leaves.
    Id descriptor = send(runtime_.get_class("MTLComputePipelineDescriptor"), "new");
    send<void>(descriptor, "setComputeFunction:", function);
    send<void>(descriptor, "setMaxTotalThreadsPerThreadgroup:", Unsigned{request.threads});
    Id state =
        send(device_, "newComputePipelineStateWithDescriptor:options:reflection:error:", descriptor,
             Unsigned{0}, Id{}, &error);
    send<void>(descriptor, "release");
    send<void>(function, "release");
    if (state == nullptr) return failure("a Metal pipeline could not be made", error);
    if (send<Unsigned>(state, "threadExecutionWidth") != kSimdLanes ||
        send<Unsigned>(state, "maxTotalThreadsPerThreadgroup") < request.threads) {
      send<void>(state, "release");
      return {DeviceFault::kUnsupported,
              "the GPU's SIMD groups are not of 32 lanes, or its threadgroups are too small"};
    }
    pipeline = state;
    return {};
  }

  void release_pipeline(void* pipeline) override { release_object(pipeline); }

  DeviceStatus allocate(size_t bytes, Buffer& buffer) override {
    const Pool pool(runtime_);
    if (is_too_long(bytes)) return kTooLong;
    Id made = send(device_, "newBufferWithLength:options:", Unsigned{bytes}, kStorageShared);
    if (made == nullptr) return {DeviceFault::kNoMemory, "Metal could not allocate a buffer"};
    buffer = {made, send<std::byte*>(made, "contents"), bytes};
    return {};
  }

  DeviceStatus share(std::span<const std::byte> pages, Buffer& buffer) override {
    const Pool pool(runtime_);
    if (is_too_long(pages.size())) return kTooLong;
    Id made = send(device_, "newBufferWithBytesNoCopy:length:options:deallocator:", pages.data(),
                   Unsigned{pages.size()}, kStorageShared, Id{});
    if (made == nullptr) {
      return {DeviceFault::kNoMemory,
              "Metal could not share a model or a prefix file: it must be one mapping"};
    }
    buffer = {made, const_cast<std::byte*>(pages.data()), pages.size()};
    return {};
  }

  void release(const Buffer& buffer) override { release_object(buffer.handle); }

  DeviceStatus begin() override {
    const Pool pool(runtime_);
    Id commands = send(queue_, "commandBuffer");
    // Its dispatches are serial: each sees what those before it wrote.
    Id encoder = send(commands, "computeCommandEncoder");
    if (encoder == nullptr) return {DeviceFault::kNoMemory, "Metal gave no command buffer"};
    commands_ = send(commands, "retain");
    encoder_ = send(encoder, "retain");
    return {};
  }

  void dispatch(const Dispatch& dispatch) override {
    call<void>(encoder_, set_pipeline_, dispatch.pipeline);
    call<void>(encoder_, set_bytes_, dispatch.arguments.data(), Unsigned{dispatch.arguments.size()},
               Unsigned{0});
    for (Unsigned i = 0; i < dispatch.buffers.size(); ++i) {
      call<void>(encoder_, set_buffer_, dispatch.buffers[i].buffer,
                 Unsigned{dispatch.buffers[i].offset}, i + 1);
    }
    for (Unsigned i = 0; i < dispatch.threadgroup_bytes.size(); ++i) {
      call<void>(encoder_, set_threadgroup_, Unsigned{dispatch.threadgroup_bytes[i]}, i);
    }
    call<void>(encoder_, dispatch_,
               Size{dispatch.groups[0], dispatch.groups[1], dispatch.groups[2]},
               Size{dispatch.threads, 1, 1});
    // An encoder keeps a length until it is set again, and would hold it back for later kernels.
    for (Unsigned i = 0; i < dispatch.threadgroup_bytes.size(); ++i) {
      call<void>(encoder_, set_threadgroup_, Unsigned{0}, i);
    }
  }

  void commit() override {
    const Pool pool(runtime_);
    send<void>(encoder_, "endEncoding");
    send<void>(encoder_, "release");
    encoder_ = nullptr;
    send<void>(commands_, "commit");
  }

  // waitUntilCompleted has no time limit, so this polls.
  DeviceStatus wait(uint32_t timeout_ms) override {
    using Clock = std::chrono::steady_clock;
    const Pool pool(runtime_);
    const auto deadline = Clock::now() + std::chrono::milliseconds(timeout_ms);
    Unsigned state = 0;
    while ((state = send<Unsigned>(commands_, "status")) < kStatusCompleted) {
      if (Clock::now() >= deadline)
        return {DeviceFault::kTimeout, "the GPU did not finish in time"};
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    DeviceStatus status;
    if (state == kStatusError) {
      Id error = send(commands_, "error");
      status = failure("a Metal command buffer failed", error);
      if (send<Integer>(error, "code") == kErrorOutOfMemory) status.fault = DeviceFault::kNoMemory;
    }
    send<void>(commands_, "release");
    commands_ = nullptr;
    return status;
  }

 private:
  static constexpr DeviceStatus kTooLong = {DeviceFault::kNoMemory,
                                            "a buffer is longer than this GPU allows"};

  // The arguments' types must be exactly the method's. A message to nil does nothing, and gives 0.
  template <typename Result, typename... Arguments>
  Result call(Id object, void* selector, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Id, void*, Arguments...)>(runtime_.send)(object, selector,
                                                                                arguments...);
  }
  template <typename Result = Id, typename... Arguments>
  Result send(Id object, const char* selector, Arguments... arguments) const {
    return call<Result>(object, runtime_.selector(selector), arguments...);
  }

  [[nodiscard]] Id string_of(const char* text) const {
    return send(runtime_.get_class("NSString"), "stringWithUTF8String:", text);
  }
  [[nodiscard]] const char* text_of(Id string) const {
    const char* text = send<const char*>(string, "UTF8String");
    return text == nullptr ? "unknown" : text;
  }
  DeviceStatus failure(const char* what, Id error) const {
    return {DeviceFault::kFailed, explain(what, text_of(send(error, "localizedDescription")))};
  }
  [[nodiscard]] bool is_too_long(size_t bytes) const {
    return bytes > send<Unsigned>(device_, "maxBufferLength");
  }
  void release_object(Id object) const {
    const Pool pool(runtime_);
    send<void>(object, "release");
  }

  ObjcRuntime runtime_;
  // The selectors that are sent thousands of times for a token.
  void *set_pipeline_, *set_bytes_, *set_buffer_, *set_threadgroup_, *dispatch_;
  Id device_ = nullptr, library_ = nullptr, queue_ = nullptr;
  Id commands_ = nullptr, encoder_ = nullptr;
  std::array<char, 160> description_{};
};

}  // namespace

DeviceStatus open_apple_device(const ObjcRuntime& runtime, std::unique_ptr<Device>& device) {
  std::unique_ptr<AppleDevice> made(new (std::nothrow) AppleDevice(runtime));
  if (made == nullptr) return {DeviceFault::kNoMemory, "there is no memory for the backend"};
  const DeviceStatus status = made->open();
  if (status.ok()) device = std::move(made);
  return status;
}

}  // namespace thimble::core::metal
