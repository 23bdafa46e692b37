// A call of the hosted library, on a thread of its own. Python waits for it a little at a time, and
// fetches what it reports. So Ctrl-C always works, and no Python code ever runs inside the library.
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "tools/python/native/encoder.hpp"
#include "tools/python/native/model.hpp"

namespace thimble::python {

struct Report {
  enum class Kind : uint8_t { kNote, kWarning, kProgress, kEndOfStage };

  Kind kind = Kind::kNote;
  std::string text;
  double share = 0;
  double seconds_left = -1;
};

class Job : public ProcessBound {
 public:
  using Result = std::variant<std::monostate, std::shared_ptr<LanguageModel>,
                              std::shared_ptr<Encoder>, std::shared_ptr<Grammar>>;
  using Work = std::function<Result(const thimble_observer&)>;

  explicit Job(Work work);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { cancel(); }

  // Whether it has ended.
  [[nodiscard]] bool wait(uint32_t milliseconds) const;
  [[nodiscard]] std::vector<Report> take_reports() const;
  // Throws what the work threw.
  [[nodiscard]] Result take_result() const;
  void cancel() const noexcept;

  // Cancels every job and waits for it, since the libraries' static objects are about to go.
  static void end_all();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace thimble::python
