#include "backends/xdna/instructions.hpp"

namespace thimble::core::xdna {
namespace {

constexpr uint32_t kWrite = 0, kBlockWrite = 1, kMaskWrite = 3, kWaitForToken = 0x80, kPatch = 0x81;

// A channel queues four transfers and drops any more, so each holds one of four descriptors until
// its token has come back. The next descriptor is for the results.
constexpr uint32_t kQueueDepth = 4;
// The packet id under which mlir-aie routes a shim's tokens to the firmware.
constexpr uint32_t kControllerId = 15;

constexpr uint32_t shim_register(uint32_t column, uint32_t offset) {
  return column << 25U | offset;
}

// The control register of DMA channel 0. That channel's queue is the next register.
constexpr uint32_t control_register(uint32_t column, bool sends) {
  return shim_register(column, sends ? 0x1D210 : 0x1D200);
}

}  // namespace

Instructions::Instructions(std::span<std::byte> memory, Generation generation,
                           uint32_t array_columns)
    : memory_(memory) {
  // Version 0.1; the device; six rows. Then the columns, and one row of memory tiles.
  const uint32_t device = generation == Generation::kXdna1 ? 3 : 4;
  store(memory_.data(), std::array{1U << 8U | device << 16U | 6U << 24U, array_columns | 1U << 8U});
}

void Instructions::emit(std::initializer_list<uint32_t> words) {
  std::memcpy(&memory_[used_], words.begin(), 4 * words.size());
  used_ += 4 * words.size();
  ++operations_;
}

void Instructions::start(uint32_t column, Direction direction, uint32_t descriptor,
                         const Transfer& transfer) {
  constexpr uint32_t kBurstOf256 = 2U << 30U, kMayMerge = 2U << 24U, kValid = 1U << 25U;
  constexpr uint32_t kWithToken = 1U << 31U;
  const uint32_t at = shim_register(column, 0x1D000 + 0x20 * descriptor);
  emit({kBlockWrite, column, at, 48, transfer.bytes / 4, 0, 0, 0, kBurstOf256, kMayMerge, 0,
        kValid});
  emit({kPatch, 48, 0, 0, 0, 0, at + 4, 0, static_cast<uint32_t>(transfer.buffer), 0,
        transfer.offset, 0});
  emit({kWrite, 0, control_register(column, direction == Direction::kSend) + 4, 0,
        kWithToken | descriptor, 24});
}

void Instructions::wait(uint32_t column, Direction direction) {
  emit({kWaitForToken, 16, static_cast<uint32_t>(direction) | column << 16U, 1U << 8U | 1U << 16U});
}

void Instructions::receive(uint32_t column, const Transfer& transfer) {
  for (const bool sends : {false, true}) {
    emit({kMaskWrite, 0, control_register(column, sends), 0, kControllerId << 8U, 0x1F00, 28});
  }
  start(column, Direction::kReceive, kQueueDepth, transfer);
}

void Instructions::send(uint32_t column, const Transfer& transfer) {
  if (sent_[column] >= kQueueDepth) wait(column, Direction::kSend);
  start(column, Direction::kSend, sent_[column]++ % kQueueDepth, transfer);
}

std::span<const std::byte> Instructions::finish() {
  for (uint32_t column = 0; column < kColumns; ++column) {
    for (uint32_t i = 0; i < std::min(sent_[column], kQueueDepth); ++i) {
      wait(column, Direction::kSend);
    }
    if (sent_[column] > 0) wait(column, Direction::kReceive);
  }
  store(&memory_[8], std::array{operations_, static_cast<uint32_t>(used_)});
  return memory_.first(used_);
}

}  // namespace thimble::core::xdna
