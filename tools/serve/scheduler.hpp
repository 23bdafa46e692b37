// Shares a pool's sessions among requests. All that are running step together, with one pass over
// the weights between them. What else is in a pass cannot change anyone's tokens. A request's
// schemas are compiled on another thread while it is queued, so that no stream waits for them.
#pragma once

#include <future>
#include <list>

#include "tools/serve/metrics.hpp"
#include "tools/serve/responder.hpp"
#include "tools/serve/runtime_errors.hpp"

namespace thimble::tools {

// Parsers and formatters leave pieces of text in the frames that they have returned from.
void zero_unused_stack();

class Scheduler {
 public:
  // No session of the pool is open by the time of the first task.
  Scheduler(const Pool& pool, uint32_t sessions, uint32_t queue_places, Counters& counters)
      : pool_(pool),
        sessions_(sessions),
        places_(size_t{sessions} + queue_places),
        counters_(counters) {}

  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler() { stop_compiling_.request_stop(); }

  bool has_room();
  [[nodiscard]] bool is_idle() const { return running_.empty() && queued_.empty(); }
  // `wipe_after` is for a request that was already waiting elsewhere at the last wipe.
  void submit(Task task, const std::string& model_name, std::shared_ptr<Exchange> exchange,
              bool wipe_after = false);

  // Starts one request, or steps all that are running. False if there is none.
  bool work();
  void fail_all(const ApiError& error);

  // Zeroes all that is neither pinned nor running, and what is running as soon as it ends.
  void wipe();

 private:
  struct Job {
    Job(Task given, const std::string& model_name, std::shared_ptr<Exchange> exchange)
        : task(std::move(given)),
          responder(make_responder(task, model_name, std::move(exchange))),
          lacks_tables(!task.schemas.empty()) {}

    Task task;
    std::unique_ptr<Responder> responder;
    bool lacks_tables;
    bool is_compiling = false;
    Session session;
    Step last;
    Status status{};  // of its last step
    bool lacks_blocks = false;
    bool wipe_after = false;
  };
  using Jobs = std::list<Job>;

  void drop_abandoned();
  void take_tables();
  void compile_next();
  // Takes it out of the queue.
  void admit(Jobs::iterator job);
  void start(Jobs::iterator job);
  void step_all();
  void count_step(Job& job, const thimble_step& now);
  void respond(Jobs::iterator job);
  void fail(Jobs::iterator job, const ApiError& error);
  void end(Jobs::iterator job);

  const Pool& pool_;
  size_t sessions_;
  size_t places_;
  Counters& counters_;
  Jobs queued_;
  Jobs running_;  // the oldest first
  std::stop_source stop_compiling_;
  std::future<Tables> tables_;  // its destructor waits for the thread
};

}  // namespace thimble::tools
