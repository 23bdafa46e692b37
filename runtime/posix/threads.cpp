// The thread pool. A token takes hundreds of hand-offs of a few microseconds each, and moving a
// cache line between cores can take 0.2 of one. So each thread has its own portion of a job's
// tasks, on its own line: consecutive ones, and the same from one job to the next, which keeps its
// streams and its caches warm. Whoever runs out takes from the end of another's portion, so a
// thread that is not running delays nothing but a task that it has begun.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/api/handles.hpp"
#include "runtime/posix/mapping.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

// How long to spin, and then to yield, before sleeping.
struct Patience {
  microseconds spin, yield;
};
// Longer than the gaps within a token, and then than those between tokens.
constexpr Patience kForWork = {microseconds(30), microseconds(2000)};
// The caller never yields, which would give a busy neighbour a whole time slice.
constexpr Patience kForWorkers = {microseconds(150), microseconds(0)};

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
  __asm__ volatile("yield");
#endif
}

// False if it is time to sleep.
template <typename Ready>
bool wait_awake(Patience patience, Ready ready) {
  for (Clock::time_point began;;) {
    for (int spin = 0; spin < 32; ++spin) {
      if (ready()) return true;
      relax();
    }
    const Clock::time_point now = Clock::now();
    if (began == Clock::time_point()) began = now;
    if (now - began > patience.spin + patience.yield) return false;
    if (now - began > patience.spin) std::this_thread::yield();
  }
}

// A place to sleep until a condition holds, which costs its waker nothing while nobody is there.
class Rest {
 public:
  template <typename Ready>
  void wait(Patience patience, Ready ready) {
    if (wait_awake(patience, ready)) return;
    std::unique_lock lock(mutex_);
    ++sleepers_;
    wake_.wait(lock, ready);
    --sleepers_;
  }

  void wake() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }

 private:
  std::atomic<uint32_t> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
};

// The tasks of one thread that nobody has begun.
struct alignas(64) Portion {
  struct alignas(8) Left {
    uint32_t begin, end;
  };

  [[nodiscard]] bool is_empty() const {
    const Left now = left;
    return now.begin == now.end;
  }

  std::optional<uint32_t> claim(bool from_end) {
    for (Left now = left; now.begin != now.end;) {
      const Left after = from_end ? Left{now.begin, now.end - 1} : Left{now.begin + 1, now.end};
      if (left.compare_exchange_weak(now, after)) return from_end ? after.end : now.begin;
    }
    return std::nullopt;
  }

  std::atomic<Left> left = Left{0, 0};
  // A thread reads these only after it has claimed a task, which keeps the job from ending.
  thimble_task task = nullptr;
  void* argument = nullptr;
};

}  // namespace

struct thimble_threads {
  explicit thimble_threads(uint32_t count) : portions_(count) {}
  thimble_threads(const thimble_threads&) = delete;
  thimble_threads& operator=(const thimble_threads&) = delete;

  ~thimble_threads() {
    stopping_ = true;
    idle_.wake();
    for (std::thread& worker : workers_) worker.join();
  }

  void start() {
    for (uint32_t worker = 1; worker < count(); ++worker) {
      workers_.emplace_back([this, worker] {
        while (!stopping_) {
          work(worker);
          idle_.wait(kForWork,
                     [this, worker] { return !portions_[worker].is_empty() || stopping_; });
        }
      });
    }
  }

  [[nodiscard]] uint32_t count() const { return static_cast<uint32_t>(portions_.size()); }

  void run(thimble_task task, void* argument, uint32_t tasks) {
    const auto cut = [&](uint32_t worker) {
      return static_cast<uint32_t>((uint64_t{tasks} * worker + count() - 1) / count());
    };
    for (uint32_t worker = count(); worker-- > 0;) {
      Portion& portion = portions_[worker];
      portion.task = task;
      portion.argument = argument;
      portion.left = Portion::Left{cut(worker), cut(worker + 1)};
    }
    idle_.wake();
    awaited_ += tasks - work(0);
    finished_.wait(kForWorkers, [this] { return done_by_workers_ == awaited_; });
  }

 private:
  // Returns how many tasks it ran.
  uint32_t work(uint32_t worker) {
    uint32_t total = 0;
    for (uint32_t step = 0; step < count(); ++step) {
      Portion& portion = portions_[(worker + step) % count()];
      uint32_t done = 0;
      for (; const std::optional<uint32_t> index = portion.claim(step > 0); ++done) {
        portion.task(portion.argument, *index, worker);
      }
      if (worker > 0 && done > 0) {
        done_by_workers_ += done;
        finished_.wake();
      }
      total += done;
    }
    return total;
  }

  std::vector<Portion> portions_;
  std::atomic<bool> stopping_ = false;
  Rest idle_;
  Rest finished_;
  // These two counts run on over all jobs, and may wrap round.
  alignas(64) std::atomic<uint32_t> done_by_workers_ = 0;
  alignas(64) uint32_t awaited_ = 0;
  std::vector<std::thread> workers_;
};

thimble_status thimble_threads_create(uint32_t count, thimble_threads** threads,
                                      thimble_error* error) {
  return thimble::core::answer(error, [&]() -> thimble::core::Status {
    THIMBLE_TRY(thimble::core::require(threads));
    *threads = nullptr;
    if (count == 0 || count > 256) return thimble::core::invalid("there must be 1 to 256 threads");
    try {
      auto made = std::make_unique<thimble_threads>(count);
      made->start();
      *threads = made.release();
      return {};
    } catch (const std::system_error& failure) {
      return thimble::posix::system_error("a thread cannot be started", failure.code().value());
    } catch (const std::bad_alloc&) {
      return thimble::posix::system_error("a thread cannot be started", ENOMEM);
    }
  });
}

void thimble_threads_use(thimble_threads* threads, thimble_options* options) {
  if (threads == nullptr || options == nullptr) return;
  options->threads = threads->count();
  options->run_tasks_user = threads;
  options->run_tasks = [](void* user, thimble_task task, void* argument, uint32_t count) {
    static_cast<thimble_threads*>(user)->run(task, argument, count);
  };
}

void thimble_threads_destroy(thimble_threads* threads) { delete threads; }
