// An EncoderPass for each thread. Threads take whole texts, so they never wait for each other.
#pragma once

#include <new>

#include "runtime/base/tasks.hpp"
#include "runtime/encoder/encoder_pass.hpp"

namespace thimble::core {

// What thimble_options says of how to run encoders.
struct EncoderSettings {
  // The backend is left null, since a plan does not depend on it.
  Status resolve(const thimble_options& options);
  // Chooses the backend, and checks that the memory is enough for a plan.
  Status prepare(const thimble_options& options, const thimble_memory& memory, uint64_t needed);

  EncoderLimits limits;
  Tasks tasks;
  const Backend* backend = nullptr;
};

class EncoderTeam {
 public:
  // An encoder with fewer positions than the limit keeps to its own.
  EncoderTeam(const Encoder& encoder, const EncoderSettings& settings, Layout& layout);

  [[nodiscard]] EncoderPass& first() const { return workers_[0].pass; }
  [[nodiscard]] uint32_t most_tokens() const { return most_tokens_; }

  // Calls work(index, pass) for each index below `count`. Returns the failure of the lowest index.
  template <typename Work>
  Status run(uint32_t count, Work work) const {
    for (Worker& worker : workers_) worker.failed_at = count;
    if (count == 0) return {};
    tasks_.run(count, [&](uint32_t index, uint32_t number) {
      Worker& worker = workers_[number];
      if (index > worker.failed_at) return;
      const Status status = work(index, worker.pass);
      if (status.ok()) return;
      worker.failed_at = index;
      worker.failure = status;
    });
    const Worker& earliest = *std::ranges::min_element(workers_, {}, &Worker::failed_at);
    return earliest.failed_at < count ? earliest.failure : Status{};
  }

 private:
  struct Worker {
    static constexpr size_t kPlannedBytes = EncoderPass::kPlannedBytes + 64;

    EncoderPass pass;
    uint32_t failed_at = 0;
    Status failure;
  };

  Tasks tasks_;
  uint32_t most_tokens_ = 0;
  std::span<Worker> workers_;
};

}  // namespace thimble::core
