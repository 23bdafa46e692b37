// Tells the thread's observer how far a stage of long work has come, and lets it cancel the work.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace thimble::tools {

// While one of these lives, every Progress shows how far the whole job has come, and the time that
// is left. A cost is the number of prompt tokens that the model could evaluate in that time.
class Forecast {
 public:
  explicit Forecast(double cost);
  Forecast(const Forecast&) = delete;
  Forecast& operator=(const Forecast&) = delete;
  ~Forecast();

 private:
  friend class Progress;

  double cost_;
  double spent_ = 0;  // by the parts that have ended
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Progress {
 public:
  // `cost` is this part's, if there is a Forecast.
  Progress(std::string label, uint64_t total, double cost = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Both may throw Cancelled.
  void set(uint64_t done);
  void add(uint64_t more) { set(done_ + more); }

 private:
  void report(bool has_ended) const;

  std::string label_;
  uint64_t total_;
  double cost_;
  uint64_t done_ = 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point last_reported_;
};

}  // namespace thimble::tools
