#include "tools/python/native/job.hpp"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <thread>

namespace thimble::python {
namespace {

std::atomic<size_t> running_jobs = 0;
std::atomic<bool> is_exiting = false;

// Counts a job for as long as its thread has anything of it.
struct Running {
  Running() {
    [[maybe_unused]] static const int registered =
        pthread_atfork(nullptr, nullptr, [] { running_jobs = 0; });
    ++running_jobs;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { --running_jobs; }
};

}  // namespace

struct Job::Shared : ProcessBound {
  static void add(void* user, Report::Kind kind, const char* text, double share = 0,
                  double seconds_left = -1) noexcept {
    auto& self = *static_cast<Shared*>(user);
    try {
      const std::scoped_lock lock(self.mutex);
      self.reports.push_back({kind, text, share, seconds_left});
    } catch (const std::bad_alloc&) {
      self.is_cancelled = true;
    }
  }

  thimble_observer observer() {
    using enum Report::Kind;
    return {.struct_size = sizeof(thimble_observer),
            .user = this,
            .note = [](void* user, const char* text) { add(user, kNote, text); },
            .warn = [](void* user, const char* text) { add(user, kWarning, text); },
            .progress =
                [](void* user, const thimble_progress* made) {
                  add(user, made->has_ended ? kEndOfStage : kProgress, made->stage, made->share,
                      made->seconds_left);
                },
            .is_cancelled =
                [](void* user) { return is_exiting || static_cast<Shared*>(user)->is_cancelled; }};
  }

  void run(const Work& work) noexcept {
    try {
      result = work(observer());
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    has_ended = true;
    ended.notify_all();
  }

  std::atomic<bool> is_cancelled = false;
  std::mutex mutex;
  std::condition_variable ended;
  bool has_ended = false;
  std::vector<Report> reports;
  // The job's thread has these two to itself until it has ended.
  Result result;
  std::exception_ptr failure;
};

Job::Job(Work work) : shared_(make_bound<Shared>()) {
  std::thread([running = std::make_unique<Running>(), shared = shared_,
               work = std::move(work)]() mutable {
    shared->run(work);
    shared.reset();
  }).detach();
}

bool Job::wait(uint32_t milliseconds) const {
  check_process();
  std::unique_lock lock(shared_->mutex);
  return shared_->ended.wait_for(lock, std::chrono::milliseconds(milliseconds),
                                 [&] { return shared_->has_ended; });
}

std::vector<Report> Job::take_reports() const {
  check_process();
  const std::scoped_lock lock(shared_->mutex);
  return std::exchange(shared_->reports, {});
}

Job::Result Job::take_result() const {
  check_process();
  const std::scoped_lock lock(shared_->mutex);
  if (!shared_->has_ended) throw Error("the job has not ended");
  if (shared_->failure) std::rethrow_exception(shared_->failure);
  return std::exchange(shared_->result, {});
}

void Job::cancel() const noexcept { shared_->is_cancelled = true; }

void Job::end_all() {
  is_exiting = true;
  while (running_jobs > 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

}  // namespace thimble::python
