#include "runtime/base/status.hpp"

#include <array>

namespace thimble::core {

MessageWriter& MessageWriter::text(std::string_view part) {
  for (const char letter : part) {
    if (size_ + 1 < buffer_.size()) buffer_[size_++] = letter;
  }
  buffer_[size_] = '\0';
  return *this;
}

MessageWriter& MessageWriter::number(uint64_t value) {
  std::array<char, 20> digits{};
  size_t first = digits.size();
  do {
    digits[--first] = static_cast<char>('0' + value % 10);
    value /= 10;
  } while (value > 0);
  return text({&digits[first], digits.size() - first});
}

MessageWriter& MessageWriter::thousandths(double value) {
  const uint64_t whole = (static_cast<uint64_t>(value * 2000) + 1) / 2;
  return number(whole / 1000)
      .text(".")
      .number(whole / 100 % 10)
      .number(whole / 10 % 10)
      .number(whole % 10);
}

void describe(const Status& status, std::span<char> buffer) {
  MessageWriter out(buffer);
  out.text(status.ok() || status.detail == nullptr ? "no error" : status.detail);
  if (status.code == THIMBLE_INVALID_UTF8) {
    out.text(" at byte ").number(status.needed);
  } else if (has_error_number(status.code, status.needed)) {
    const bool negative = static_cast<int64_t>(status.needed) < 0;
    out.text(negative ? " (error -" : " (error ");
    out.number(negative ? 0 - status.needed : status.needed).text(")");
  } else if (status.needed != 0) {
    out.text(" (needs ").number(status.needed).text(", has ").number(status.available).text(")");
  }
}

}  // namespace thimble::core
