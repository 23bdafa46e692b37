// Keeps a whole model loaded for months. It verifies the model again a little at a time, and loads
// it anew when its file, or the document's, has been changed. While what is there is not whole, it
// refuses requests and says why.
#pragma once

#include <chrono>
#include <functional>

#include "tools/serve/scheduler.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

// A model that has been loaded for the server, with its pool and its document.
class Deployment {
 public:
  virtual ~Deployment() = default;

  [[nodiscard]] virtual const HostedModel& model() const = 0;
  [[nodiscard]] virtual const HostedSession& hosted() const = 0;
  [[nodiscard]] virtual const Offer& offer() const = 0;
  // Stepped, with the pool to itself, until it returns true.
  virtual bool prepare() = 0;
};

struct KeeperOptions {
  std::function<std::unique_ptr<Deployment>()> load;  // throws a Failure
  std::string document_file;                          // empty if there is none
  // The stamps of the files that the model is packed from; empty if there are none, or they are
  // gone.
  std::function<std::string()> source_stamp;
  uint32_t queue_places = 0;
};

class Keeper {
 public:
  // Throws if the first load fails.
  Keeper(KeeperOptions options, Counters& counters);

  // Looks at the files now. Throws an ApiError, with the reason, unless requests can be served.
  void check_ready();
  // These two are for after that call.
  [[nodiscard]] Scheduler& scheduler() { return *scheduler_; }
  [[nodiscard]] const Offer& offer() const { return deployment_->offer(); }

  // The plan of the model that was loaded last.
  [[nodiscard]] const Plan& plan() const { return plan_; }
  [[nodiscard]] PoolStats stats() const;

  // A bounded piece of work, but for a load. False if no request or document needed any.
  bool work();
  // From now on the service only finishes the requests that it has.
  void drain() { is_draining_ = true; }
  void fail_all(const ApiError& error);
  void wipe();

 private:
  using Clock = std::chrono::steady_clock;

  void load();
  void unload(const std::string& why);
  void try_loading();
  [[nodiscard]] bool is_model_replaced();
  [[nodiscard]] bool is_document_replaced();
  [[nodiscard]] bool is_source_replaced() const;
  void watch(int parts_to_verify);
  void prepare();

  KeeperOptions options_;
  Counters& counters_;
  std::unique_ptr<Deployment> deployment_;  // null until what is on the disk is whole
  std::unique_ptr<Scheduler> scheduler_;    // null until that is prepared
  Plan plan_;
  PoolStats last_stats_;
  std::string problem_;  // why the last load failed

  std::string model_file_;
  posix::FileStamp model_stamp_;
  posix::FileStamp document_stamp_;
  std::string source_stamp_;
  Clock::time_point next_watch_;
  Clock::time_point next_load_;
  bool has_served_ = false;
  bool is_draining_ = false;
};

}  // namespace thimble::tools
