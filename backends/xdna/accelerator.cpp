// The Accelerator: plans and owns the memory, and keeps the device's view of the tiles up to date.
#include <cerrno>

#include "backends/xdna/attention.hpp"

namespace thimble::core::xdna {
namespace {

using uapi::BufferType;

constexpr uint32_t kXdnaArithmetic = 0x58000001, kSimulated = 0x800000;

// A batch with more tasks than this takes several dispatches a layer. That bounds the buffers, and
// keeps a job far from the driver's timeout. A single token always takes one.
constexpr uint64_t kBatchTasks = 256;

struct Plan {
  uint64_t tasks = 0, largest_tile = 0;
  uint64_t work_bytes = 0, instruction_bytes = 0;
};

bool has_kernel(uint32_t head_size, Widths widths) {
  return turboquant::is_supported_size(head_size) && head_size <= kMaxHeadSize &&
         widths.key != kF16Bits && widths.value != kF16Bits &&
         TileFormat::largest(head_size, widths).is_valid();
}

uint64_t whole_pages(uint64_t bytes) {
  return round_up<uint64_t>(std::max<uint64_t>(bytes, 1), uapi::kPageBytes);
}

Plan plan(const DeviceNeeds& needs) {
  Plan plan{.tasks = kColumns};
  for (const Widths widths : needs.widths) {
    if (!has_kernel(needs.head_size, widths)) continue;
    plan.largest_tile =
        std::max<uint64_t>(plan.largest_tile, TileFormat::largest(needs.head_size, widths).bytes());
  }
  if (plan.largest_tile > 0 && needs.kv_heads > 0) {
    const bool has_recent = std::ranges::count(needs.widths, kBandedWidths) > 0;
    const uint32_t parts = Attention::parts(needs.context) + (has_recent ? 1 : 0);
    const auto tasks_for = [&](uint32_t tokens) {
      return uint64_t{needs.kv_heads} * parts *
             Attention::groups(needs.head_size, needs.heads / needs.kv_heads, tokens);
    };
    plan.tasks = round_up<uint64_t>(
        std::max({plan.tasks, tasks_for(1), std::min(tasks_for(needs.batch), kBatchTasks)}),
        kColumns);
  }
  const uint32_t blocks = ceil_div(needs.context, kTileTokens);
  plan.work_bytes = whole_pages(Workspace::staging_offset(plan.tasks) +
                                plan.largest_tile * needs.kv_heads * blocks);
  plan.instruction_bytes = Instructions::bytes_for(plan.tasks * (1 + std::min(blocks, kTaskTiles)));
  return plan;
}

class Xdna final : public Accelerator {
 public:
  explicit Xdna(std::shared_ptr<System> system) : driver_(std::move(system)) {}
  ~Xdna() override { release(); }

  DeviceStatus open(const char* image_folder) { return driver_.open(image_folder); }

  const char* name() const override { return is_simulated() ? "xdna-simulator" : "xdna"; }
  const char* description() const override { return driver_.description().c_str(); }
  uint32_t arithmetic_id() const override {
    return kXdnaArithmetic + (is_simulated() ? kSimulated : 0);
  }

  // The image and the instructions are in the heap. The pages are the command's, and what the arena
  // and the KV blocks are rounded up by.
  uint64_t working_bytes(const DeviceNeeds& needs) const override {
    return uapi::kHeapBytes + plan(needs).work_bytes + 3 * uapi::kPageBytes;
  }

  DeviceStatus reserve(const DeviceNeeds& needs, DeviceMemory& memory) override {
    release();
    memory = {};
    if (auto status = make_buffers(needs); !status.ok()) {
      release();
      return status;
    }
    needs_ = needs;
    needs_.widths = {};
    memory = {arena_.first(static_cast<size_t>(needs.arena_bytes)),
              space_.kv.bytes.first(static_cast<size_t>(needs.kv_bytes))};
    return {};
  }

  // The processor zeroes a new block and copies a partly used one, and both are then appended to.
  // So flushing the whole of each tile that is written covers them too.
  DeviceStatus store(const AttentionJob& job, const float* keys, const float* values) override {
    if (auto status = check(job); !status.ok()) return status;
    const size_t size = job.codec.format.head_size;
    for (uint32_t begin = job.positions.begin, end = 0; begin < job.positions.end; begin = end) {
      end = std::min(round_up(begin + 1, kTileTokens), job.positions.end);
      for (uint32_t head = 0; head < job.kv_heads; ++head) {
        const std::span<std::byte> tile = open_tile(job, head, begin / kTileTokens);
        if (tile.empty())
          return {DeviceFault::kFailed, "a tile to write is not in the NPU's memory"};
        bool finite = true;
        for (uint32_t position = begin; finite && position < end; ++position) {
          const size_t at = (size_t{position - job.positions.begin} * job.kv_heads + head) * size;
          finite = job.codec.write(Side::kKey, head, position, keys + at, tile.data()) &&
                   job.codec.write(Side::kValue, head, position, values + at, tile.data());
        }
        if (auto status = driver_.flush(space_.kv, tile); !status.ok()) return status;
        if (!finite) return {DeviceFault::kNonFinite, "a key or a value is not finite"};
      }
    }
    return {};
  }

  DeviceStatus attend(const AttentionJob& job, const float* queries, float* out) override {
    if (auto status = check(job); !status.ok()) return status;
    return Attention(driver_, space_, job, queries, out).run(serial_);
  }

  // The cores' own memory is out of reach, so their context is given up.
  void wipe() override {
    driver_.stop();
    std::ranges::fill(space_.work.bytes, std::byte{0});
    static_cast<void>(driver_.flush(space_.work, space_.work.bytes));
  }

 private:
  bool is_simulated() const { return driver_.system().is_simulated(); }

  DeviceStatus check(const AttentionJob& job) const {
    if (space_.tasks == 0) return {DeviceFault::kFailed, "the NPU has no memory reserved"};
    const TileFormat& format = job.codec.format;
    if (!has_kernel(format.head_size, format.widths) ||
        TileFormat::largest(format.head_size, format.widths).bytes() > largest_tile_ ||
        job.heads != needs_.heads || job.kv_heads != needs_.kv_heads ||
        job.positions.begin >= job.positions.end || job.positions.end > needs_.context) {
      return {DeviceFault::kUnsupported, "a layer is not of the shape that the NPU was set up for"};
    }
    return {};
  }

  std::span<std::byte> open_tile(const AttentionJob& job, uint32_t head, uint32_t block) const {
    const std::span<std::byte> kv = space_.kv.bytes;
    const uint64_t offset = uapi::address_of(job.tile(head, block)) - uapi::address_of(kv.data());
    const size_t bytes = job.codec.format_of(head).bytes();
    if (offset > kv.size() || bytes > kv.size() - offset) return {};
    return kv.subspan(static_cast<size_t>(offset), bytes);
  }

  static DeviceStatus check(const DeviceNeeds& needs, const Plan& sizes) {
    for (const Widths widths : needs.widths) {
      if (widths == kNoWidths || has_kernel(needs.head_size, widths)) continue;
      return {DeviceFault::kUnsupported,
              widths.key == kF16Bits || widths.value == kF16Bits
                  ? "the NPU has no f16 arithmetic: give keys and values 2, 3, 4, 5, 6 or 8 bits"
                  : "the NPU's kernel takes heads of 64, 128 or 256 at 2, 3, 4, 5, 6 or 8 bits"};
    }
    if (needs.kv_heads == 0 || needs.heads == 0 || needs.heads % needs.kv_heads != 0) {
      return {DeviceFault::kUnsupported, "the query heads are not a multiple of the KV heads"};
    }
    // An instruction has 32 bits for an offset.
    if (std::max(needs.kv_bytes, sizes.work_bytes) > UINT32_MAX ||
        sizes.instruction_bytes > uapi::kHeapBytes - 2 * kMaxImageBytes) {
      return {DeviceFault::kUnsupported,
              "the context is too long for the NPU, which takes a KV cache of less than 4 GiB"};
    }
    return {};
  }

  DeviceStatus make_buffers(const DeviceNeeds& needs) {
    const Plan sizes = plan(needs);
    DeviceStatus status = check(needs, sizes);
    if (status.ok()) status = driver_.prepare();
    if (status.ok()) status = driver_.create(BufferType::kShared, needs.kv_bytes, space_.kv);
    if (status.ok()) status = driver_.create(BufferType::kShared, sizes.work_bytes, space_.work);
    if (status.ok()) {
      status = driver_.create(BufferType::kInHeap, sizes.instruction_bytes, space_.instructions);
    }
    // The zeros of new pages may still be in a cache, and would later overwrite a result.
    if (status.ok()) status = driver_.flush(space_.work, space_.work.bytes);
    if (status.ok()) status = make_arena(needs.arena_bytes);
    if (!status.ok()) return status;
    space_.tasks = static_cast<uint32_t>(sizes.tasks);
    largest_tile_ = sizes.largest_tile;
    return probe();
  }

  // The device never reads the arena, so it is ordinary memory.
  DeviceStatus make_arena(uint64_t wanted) {
    std::byte* address = nullptr;
    const auto bytes = static_cast<size_t>(whole_pages(wanted));
    const int result =
        wanted > SIZE_MAX / 2 ? -ENOMEM : driver_.system().map(address, bytes, -1, 0);
    if (result < 0) return {DeviceFault::kNoMemory, "there is no memory for the arena", -result};
    arena_ = {address, bytes};
    return {};
  }

  // An empty task makes every core say which kernel it runs, whatever the image's header claimed.
  DeviceStatus probe() {
    Dispatch dispatch(driver_, space_, kColumns, ++serial_);
    for (uint32_t column = 0; column < kColumns; ++column) {
      dispatch.head().shape = {.head_size = 64, .key_bits = 8, .value_bits = 8};
      if (auto status = dispatch.add({}); !status.ok()) return status;
    }
    return dispatch.run();
  }

  void release() {
    driver_.stop();
    for (Buffer* buffer : {&space_.kv, &space_.work, &space_.instructions})
      driver_.destroy(*buffer);
    space_.tasks = 0;
    if (!arena_.empty()) driver_.system().unmap(arena_.data(), arena_.size());
    arena_ = {};
  }

  Driver driver_;
  DeviceNeeds needs_;
  uint64_t largest_tile_ = 0;
  Workspace space_;
  std::span<std::byte> arena_;
  uint32_t serial_ = 0;
};

}  // namespace

DeviceStatus open_with(std::shared_ptr<System> system, const char* image_folder,
                       std::unique_ptr<Accelerator>& accelerator) {
  auto device = std::make_unique<Xdna>(std::move(system));
  const DeviceStatus status = device->open(image_folder);
  if (status.ok()) accelerator = std::move(device);
  return status;
}

}  // namespace thimble::core::xdna
