// Cuts a long job into steps of bounded work.
//
// The job is written as if it ran in one go, but it asks the pace before each stage. Once a step's
// work is spent, the pace gives it nothing more to do, and the job runs on idly to its end. The
// next step calls the job again, and the pace skips what is done:
//
//   stage      | normalise | multiply            | attend    | multiply        |
//   step 1     | ######### | ##########          |           |                 |
//   step 2     |           |           ######### | ######### | ####            |
//
// So a job must ask for the same stages each time, and change nothing outside them.
#pragma once

#include <cstdint>

#include "backends/backend.hpp"

namespace thimble::core {

class Pace {
 public:
  // With no limit it allows everything and never changes, so threads may share it.
  Pace() = default;
  explicit Pace(uint64_t step_work) : limit_(step_work) {}

  [[nodiscard]] bool has_limit() const { return limit_ != 0; }
  [[nodiscard]] uint64_t spent() const { return spent_; }
  // Whether the job has asked for something that this step had no room for.
  [[nodiscard]] bool is_paused() const { return is_paused_; }

  void begin_step();
  // For work outside a job. False, with nothing spent, if the step has no room for it.
  [[nodiscard]] bool spend(uint64_t work) { return afford(1, work) == 1; }

  void begin_job();
  // A job is a row of sections, with rising numbers. False if this one is done or has to wait,
  // which spares the job a walk through its stages.
  [[nodiscard]] bool enters(uint32_t section);

  // The next stage has this many items, which may be done apart. Returns those to do now.
  [[nodiscard]] Range take(uint32_t items, uint64_t work_of_each);
  // The same for a stage of one item.
  [[nodiscard]] bool takes(uint64_t work) { return take(1, work).size() == 1; }
  // A stage whose length is not known: it calls round() until that returns false.
  template <typename Round>
  void repeat(uint64_t work_of_each, Round round) {
    while (takes(work_of_each) && round()) reopen_stage();
  }

 private:
  uint32_t afford(uint32_t items, uint64_t work_of_each);
  void reopen_stage();

  uint64_t limit_ = 0;
  uint64_t spent_ = 0;
  uint32_t section_ = 0;
  uint32_t done_ = 0;   // items of that section, through all its stages
  uint32_t asked_ = 0;  // those that the job has come past in this step
  bool is_paused_ = false;
};

}  // namespace thimble::core
