// The core's one error style: a returned value that names the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/thimble.h"

namespace thimble::core {

struct [[nodiscard]] Status {
  thimble_status code = THIMBLE_OK;
  const char* detail = "";
  uint64_t needed = 0;
  uint64_t available = 0;

  [[nodiscard]] bool ok() const { return code == THIMBLE_OK; }
};

inline Status invalid(const char* detail) { return {THIMBLE_INVALID_ARGUMENT, detail}; }
inline Status damaged(const char* detail) { return {THIMBLE_DAMAGED, detail}; }

// Whether `needed` is an error number, and not a size.
inline bool has_error_number(thimble_status code, uint64_t needed) {
  return code == THIMBLE_SYSTEM ||
         (needed != 0 && (code == THIMBLE_NO_DEVICE || code == THIMBLE_DEVICE_FAILED));
}

#define THIMBLE_TRY(expression)                                                        \
  do {                                                                                 \
    if (const ::thimble::core::Status tried = (expression); !tried.ok()) return tried; \
  } while (false)

// Builds a NUL-terminated message in a fixed buffer, which must not be empty. The excess is cut.
class MessageWriter {
 public:
  explicit MessageWriter(std::span<char> buffer) : buffer_(buffer) { buffer_[0] = '\0'; }

  MessageWriter& text(std::string_view part);
  MessageWriter& number(uint64_t value);
  MessageWriter& thousandths(double value);  // for 0 <= value < 1e9

 private:
  std::span<char> buffer_;
  size_t size_ = 0;
};

void describe(const Status& status, std::span<char> buffer);

}  // namespace thimble::core
