// Gathers tasks, deals them to the columns, and runs them as one command.
#pragma once

#include "backends/xdna/driver.hpp"
#include "backends/xdna/instructions.hpp"

namespace thimble::core::xdna {

// The buffers of a pool. `work` is laid out as
//
//   | a head for each task | each column's results | copies of tiles that the device cannot see |
struct Workspace {
  // With room for the padding that makes a task whole packets.
  static constexpr uint32_t kHeadBytes = sizeof(TaskHead) + kPacketBytes;
  static constexpr uint32_t kAnswerBytes = kRows * kResultBytes;

  static constexpr uint64_t staging_offset(uint64_t tasks) {
    return tasks * (kHeadBytes + kAnswerBytes);
  }

  uint32_t tasks = 0;  // in one dispatch; a multiple of kColumns
  Buffer kv, work, instructions;
};

class Dispatch {
 public:
  // The dispatch will be given `tasks` tasks. `serial` differs from that of any earlier dispatch.
  Dispatch(Driver& driver, const Workspace& space, uint32_t tasks, uint32_t serial);

  // The next task's head. Fill it in, but for the first three fields of its shape, and then `add`.
  [[nodiscard]] TaskHead& head() const { return head_of(tasks_); }
  // `tiles` have been flushed.
  DeviceStatus add(std::span<const Transfer> tiles);

  // On success every result is known to be this kernel's answer to this dispatch.
  DeviceStatus run();
  [[nodiscard]] std::span<const Result, kRows> results(uint32_t task) const;

 private:
  [[nodiscard]] uint32_t results_offset(uint32_t task) const;
  [[nodiscard]] TaskHead& head_of(uint32_t task) const;
  void send_round();
  DeviceStatus check(uint32_t task);

  Driver& driver_;
  const Workspace& space_;
  uint32_t serial_;
  uint32_t tasks_ = 0;
  Instructions instructions_;
  // The tasks that are not yet sent, one for each column: a head, and runs of neighbouring tiles.
  std::array<std::array<Transfer, 1 + kTaskTiles>, kColumns> round_{};
  std::array<uint32_t, kColumns> round_sizes_{};
};

}  // namespace thimble::core::xdna
