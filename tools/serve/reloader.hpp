// Keeps an index or an embedding model loaded for months. A new one is loaded on another thread
// while the last goes on serving, and takes its place only when it is whole.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <stop_token>

#include "runtime/encoder/checked_file.hpp"
#include "tools/serve/http.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

// `Loaded` has `file()`, which is its core::CheckedFile.
template <typename Loaded>
class Reloader {
 public:
  using Load = std::function<std::unique_ptr<Loaded>(const std::stop_token&)>;

  // Throws if the first load fails. A change to `watched_file`, if there is one, loads it again.
  Reloader(std::string what, Load load, std::string watched_file)
      : what_(std::move(what)),
        load_(std::move(load)),
        watched_file_(std::move(watched_file)),
        stamp_(posix::FileStamp::of_path(watched_file_.c_str())),
        loaded_(load_({})) {}
  Reloader(const Reloader&) = delete;
  Reloader& operator=(const Reloader&) = delete;
  ~Reloader() { stop_.request_stop(); }

  void reload() { is_wanted_ = true; }

  // Takes up a load that has ended, starts one that is due, and verifies a little.
  void tend() {
    if (loading_.valid() && loading_.wait_for(Clock::duration()) == std::future_status::ready) {
      finish_loading();
    }
    if (const Clock::time_point now = Clock::now(); now >= next_watch_) {
      next_watch_ = now + kLongestRest;
      watch();
    }
    if (!is_wanted_ || loading_.valid()) return;
    is_wanted_ = false;
    stamp_ = posix::FileStamp::of_path(watched_file_.c_str());
    loading_ = std::async(std::launch::async, load_, stop_.get_token());
  }

  // Throws an ApiError unless one is loaded.
  const Loaded& get() const {
    if (!loaded_) throw ApiError(503, "unavailable", "the server cannot load: " + problem_);
    return *loaded_;
  }

  // Calls use(loaded). False if the caller should try again soon: a file that is being written
  // over in place is whole again in a moment, so a request waits for that.
  template <typename Use>
  bool try_using(Use use) {
    if (!loaded_ && Clock::now() < lost_at_ + kPatience) return false;
    try {
      use(get());
      return true;
    } catch (const Failure& failure) {
      if (failure.status != THIMBLE_DAMAGED) throw;
      lose(failure.what());
      return false;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kPatience{10};

  void lose(const std::string& why) {
    warn(join(problem_ = why, "; loading ", what_, " again"));
    loaded_.reset();
    lost_at_ = Clock::now();
    is_wanted_ = true;
  }

  void watch() {
    const auto stamp = posix::FileStamp::of_path(watched_file_.c_str());
    is_wanted_ |= stamp.exists() && stamp != stamp_;
    if (!loaded_) {
      is_wanted_ |= !loading_.valid() && Clock::now() >= failed_at_ + kPatience;
      return;
    }
    const core::CheckedFile& file = loaded_->file();
    const core::Status status = file.verify_part(verified_parts_++ % file.part_count());
    if (!status.ok()) lose(status.detail);
  }

  void finish_loading() {
    try {
      loaded_ = loading_.get();
      note(join("loaded ", what_, " again"));
    } catch (const std::exception& failure) {
      warn(
          join(problem_ = failure.what(), loaded_ ? "; going on with what was loaded before" : ""));
      failed_at_ = Clock::now();
    }
  }

  std::string what_;
  Load load_;
  std::string watched_file_;
  posix::FileStamp stamp_;
  std::unique_ptr<Loaded> loaded_;  // null while what is on the disk is damaged
  std::string problem_;
  bool is_wanted_ = false;
  size_t verified_parts_ = 0;
  Clock::time_point next_watch_, lost_at_, failed_at_;
  std::stop_source stop_;
  std::future<std::unique_ptr<Loaded>> loading_;  // last, since its destructor waits for the thread
};

}  // namespace thimble::tools
