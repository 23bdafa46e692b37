// Work for the runtime's threads that may throw, which their own tasks must not.
#pragma once

#include <exception>
#include <vector>

#include "runtime/base/tasks.hpp"
#include "tools/util/observer.hpp"

namespace thimble::tools {

inline core::Tasks tasks_of(const thimble_options& options) {
  return {std::max(options.threads, 1U), options.run_tasks, options.run_tasks_user};
}

// Calls work(index) for each index below `count`, and then throws what the first failure threw.
template <typename Work>
void run_in_parallel(const core::Tasks& tasks, size_t count, Work work) {
  check_not_cancelled();
  std::vector<std::exception_ptr> failures(count);
  tasks.run(static_cast<uint32_t>(count), [&](uint32_t index, uint32_t) {
    try {
      work(size_t{index});
    } catch (...) {
      failures[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace thimble::tools
