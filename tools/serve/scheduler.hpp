// Shares a pool's sessions among requests. The next step goes to whichever has had the least time,
// so a stream keeps its share beside a long prefill. The order cannot change anyone's tokens.
#pragma once

#include <list>

#include "tools/serve/metrics.hpp"
#include "tools/serve/responder.hpp"

namespace thimble::tools {

ApiError model_changed();

class Scheduler {
 public:
  // No session of the pool is open by the time of the first task.
  Scheduler(const Model& model, const Pool& pool, uint32_t sessions, uint32_t queue_places,
            Counters& counters)
      : model_(model),
        pool_(pool),
        sessions_(sessions),
        places_(size_t{sessions} + queue_places),
        counters_(counters) {}

  bool has_room();
  [[nodiscard]] bool is_idle() const { return running_.empty() && queued_.empty(); }
  void submit(Task task, const std::string& model_name, std::shared_ptr<Exchange> exchange);

  // Starts or steps one request. False if there is none.
  bool work();
  void fail_all(const ApiError& error);

  // Zeroes all that is neither pinned nor running, and what is running as soon as it ends.
  void wipe();

 private:
  struct Job {
    Job(Task given, const std::string& model_name, std::shared_ptr<Exchange> exchange)
        : task(std::move(given)), responder(task, model_name, std::move(exchange)) {}

    Task task;
    Responder responder;
    Session session;
    Step last;
    double seconds = 0;  // of its steps, from the level of the others when it started
    bool lacks_blocks = false;
    bool wipe_after = false;
  };
  using Jobs = std::list<Job>;

  void drop_abandoned();
  void start_next();
  void step(Jobs::iterator job);
  void fail(Jobs::iterator job, const ApiError& error);
  void end(Jobs::iterator job);
  [[nodiscard]] bool is_thinking(std::span<const Token> prompt) const;

  const Model& model_;
  const Pool& pool_;
  size_t sessions_;
  size_t places_;
  Counters& counters_;
  Jobs queued_;
  Jobs running_;  // the oldest first
};

}  // namespace thimble::tools
