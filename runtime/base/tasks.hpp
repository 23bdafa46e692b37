// Spreads work over the caller's threads. No result depends on which worker runs which task.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backends/backend.hpp"
#include "runtime/thimble.h"

namespace thimble::core {

struct Tasks {
  uint32_t threads = 1;
  void (*run_tasks)(void*, thimble_task, void*, uint32_t) = nullptr;
  void* user = nullptr;

  // Calls work(index, worker) for each index in `items`.
  template <typename Work>
  void run(Range items, Work work) const {
    if (threads == 1 || items.size() <= 1) {
      for (uint32_t index = items.begin; index < items.end; ++index) work(index, 0U);
      return;
    }
    auto shifted = [&](uint32_t index, uint32_t worker) { work(items.begin + index, worker); };
    const thimble_task task = [](void* argument, uint32_t index, uint32_t worker) {
      (*static_cast<decltype(shifted)*>(argument))(index, worker);
    };
    run_tasks(user, task, &shifted, items.size());
  }
  template <typename Work>
  void run(uint32_t count, Work work) const {
    run(Range{0, count}, work);
  }

  // Calls work(range, worker) over `items`, in `per_thread` ranges for each thread. More ranges
  // even out a slow thread, and fewer stream better.
  template <typename Work>
  void split(Range items, uint32_t per_thread, Work work) const {
    const uint32_t parts = std::min(items.size(), threads == 1 ? 1 : threads * per_thread);
    const auto cut = [&](uint32_t i) {
      return items.begin + static_cast<uint32_t>(uint64_t{items.size()} * i / parts);
    };
    run(parts, [&](uint32_t i, uint32_t worker) { work(Range{cut(i), cut(i + 1)}, worker); });
  }
  template <typename Work>
  void split(uint32_t size, uint32_t per_thread, Work work) const {
    split(Range{0, size}, per_thread, work);
  }

  // As split, for work that is faster on an even number of items. The threads still get equal
  // shares, so the last range of a share may be odd.
  template <typename Work>
  void split_in_twos(Range items, uint32_t per_thread, Work work) const {
    const uint32_t size = items.size();
    if (threads == 1 || size <= threads) return split(items, per_thread, work);
    const uint32_t twos = ceil_div(ceil_div(size, threads), uint32_t{2});
    const uint32_t parts = std::min(twos, per_thread);
    const auto share = [&](uint32_t i) {
      return items.begin + static_cast<uint32_t>(uint64_t{size} * i / threads);
    };
    const auto cut = [&](uint32_t i) {
      return std::min(share(i / parts) + twos * (i % parts) / parts * 2, share(i / parts + 1));
    };
    run(threads * parts, [&](uint32_t i, uint32_t worker) {
      const Range range{cut(i), cut(i + 1)};
      if (range.size() > 0) work(range, worker);
    });
  }
};

}  // namespace thimble::core
