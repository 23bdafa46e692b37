// The tools' one error style. `main` prints the message and exits with status 1, or 2 for usage.
#pragma once

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "runtime/base/status.hpp"
#include "runtime/thimble.hpp"

namespace thimble::tools {

struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, thimble_status cause = THIMBLE_INVALID_ARGUMENT)
      : std::runtime_error(message), status(cause) {}

  thimble_status status;
};

struct UsageError : Failure {
  using Failure::Failure;
};

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream out;
  // A program that links the hosted library may have another global locale.
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Failure(join(parts...));
}

std::string explain(const Status& status);

// Each throws unless all is well. `subject`, such as a file's name, starts the message.
void check(const Status& status, std::string_view subject = {});
void check(const core::Status& status, std::string_view subject = {});
void check_errno(int number, std::string_view subject);

// A line for this thread's observer: see observer.hpp.
void note(std::string_view message);
void warn(std::string_view message);

}  // namespace thimble::tools
