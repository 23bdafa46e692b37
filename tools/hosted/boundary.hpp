// Where the tools' exceptions become the hosted library's failures.
#pragma once

#include <clocale>
#include <string>

#include "runtime/api/handles.hpp"
#include "runtime/thimble_hosted.h"
#include "tools/util/failure.hpp"
#include "tools/util/files.hpp"
#include "tools/util/observer.hpp"

namespace thimble::core {

// NOLINTBEGIN(bugprone-sizeof-expression): the size of a pointer is meant.
THIMBLE_GROWS(thimble_observer, is_cancelled, is_cancelled);
THIMBLE_GROWS(thimble_open_options, observer, tokenizer);
THIMBLE_GROWS(thimble_pack_options, observer, tokenizer);
// NOLINTEND(bugprone-sizeof-expression)

}  // namespace thimble::core

namespace thimble::tools {

// Puts this thread in the C locale. In a program's own, "0.5" may be read as 0.
class PlainLocale {
 public:
  PlainLocale();
  PlainLocale(const PlainLocale&) = delete;
  PlainLocale& operator=(const PlainLocale&) = delete;
  ~PlainLocale();

 private:
  locale_t earlier_;
};

// Reports the exception that is being handled.
thimble_status report_exception(const thimble_failure** failure) noexcept;

// Runs the body of a call. Until the body chooses an observer, it has a silent one.
template <typename Body>
thimble_status run_call(const thimble_failure** failure, Body body) noexcept {
  if (failure != nullptr) *failure = nullptr;
  try {
    const PlainLocale locale;
    const InputScope inputs;
    const Observing silent({});
    body();
    return THIMBLE_OK;
  } catch (...) {
    return report_exception(failure);
  }
}

// The caller's struct as this version has it, or the defaults for null.
template <typename Struct>
Struct read_or_default(const Struct* theirs) {
  Struct ours{};
  if (theirs != nullptr) check(core::read_struct(theirs, ours));
  return ours;
}

// Throws if it is null or empty.
std::string required_name(const char* name, std::string_view what);

uint32_t threads_or_default(uint32_t threads);

}  // namespace thimble::tools
