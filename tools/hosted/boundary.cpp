#include "tools/hosted/boundary.hpp"

#include <system_error>

#include "tools/hub/http.hpp"
#include "tools/util/processors.hpp"

namespace thimble::tools {
namespace {

struct OwnedFailure : thimble_failure {
  std::string text;
};

// This one is never freed, as there may be no memory to make another.
constexpr thimble_failure kNoMemory = {THIMBLE_SYSTEM, "there is not enough memory"};

thimble_status hand_out(thimble_status status, const char* message,
                        const thimble_failure** failure) noexcept {
  if (failure == nullptr) return status;
  try {
    auto* made = new OwnedFailure{{status, nullptr}, message};
    made->message = made->text.c_str();
    *failure = made;
  } catch (const std::bad_alloc&) {
    *failure = &kNoMemory;
  }
  return (*failure)->status;
}

}  // namespace

PlainLocale::PlainLocale() {
  const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
  if (plain == nullptr) throw std::bad_alloc();
  earlier_ = uselocale(plain);
}

PlainLocale::~PlainLocale() { freelocale(uselocale(earlier_)); }

thimble_status report_exception(const thimble_failure** failure) noexcept {
  try {
    throw;
  } catch (const Cancelled& error) {
    return hand_out(THIMBLE_CANCELLED, error.what(), failure);
  } catch (const UsageError& error) {
    return hand_out(THIMBLE_BAD_SETTING, error.what(), failure);
  } catch (const NetworkFailure& error) {
    return hand_out(THIMBLE_NETWORK, error.what(), failure);
  } catch (const Failure& error) {
    return hand_out(error.status, error.what(), failure);
  } catch (const std::bad_alloc&) {
    return hand_out(kNoMemory.status, kNoMemory.message, failure);
  } catch (const std::system_error& error) {
    return hand_out(THIMBLE_SYSTEM, error.what(), failure);
  } catch (const std::exception& error) {
    return hand_out(THIMBLE_INVALID_ARGUMENT, error.what(), failure);
  } catch (...) {
    return hand_out(THIMBLE_INVALID_ARGUMENT, "a callback has thrown an exception", failure);
  }
}

std::string required_name(const char* name, std::string_view what) {
  if (name == nullptr || *name == '\0') fail(what, " is empty");
  return name;
}

uint32_t threads_or_default(uint32_t threads) {
  return threads != 0 ? threads : default_thread_count();
}

}  // namespace thimble::tools

void thimble_failure_free(const thimble_failure* failure) {
  if (failure == &thimble::tools::kNoMemory) return;
  delete static_cast<const thimble::tools::OwnedFailure*>(failure);
}

uint32_t thimble_default_threads() {
  uint32_t threads = 1;
  thimble::tools::run_call(nullptr, [&] { threads = thimble::tools::default_thread_count(); });
  return threads;
}
