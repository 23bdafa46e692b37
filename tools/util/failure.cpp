#include "tools/util/failure.hpp"

#include <system_error>

#include "tools/util/observer.hpp"

namespace thimble::tools {
namespace {

void tell(void (*callback)(void*, const char*), std::string_view message) {
  if (callback != nullptr) callback(observer().user, std::string(message).c_str());
}

}  // namespace

std::string explain(const Status& status) {
  if (!core::has_error_number(status.status, status.needed)) return status.message().data();
  return join(status.detail, ": ",
              std::generic_category().message(static_cast<int>(status.needed)));
}

void check(const Status& status, std::string_view subject) {
  if (status.ok()) return;
  throw Failure(join(subject, subject.empty() ? "" : ": ", explain(status)), status.status);
}

void check(const core::Status& status, std::string_view subject) {
  check(Status{{status.code, status.detail, status.needed, status.available}}, subject);
}

void check_errno(int number, std::string_view subject) {
  if (number == 0) return;
  throw Failure(join(subject, ": ", std::generic_category().message(number)), THIMBLE_SYSTEM);
}

void note(std::string_view message) { tell(observer().note, message); }
void warn(std::string_view message) { tell(observer().warn, message); }

}  // namespace thimble::tools
