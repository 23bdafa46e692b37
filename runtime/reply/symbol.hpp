// A reply is read a symbol at a time: a byte of a token, or a whole token that is one of the tool
// format's markers. The format's texts have a marker as two bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "runtime/model/chat_format.hpp"

namespace thimble::core {

using Symbol = uint16_t;
inline constexpr Symbol kFirstMarkerSymbol = 256;
inline constexpr Symbol kNoSymbol = 0xFFFF;

constexpr bool is_marker(Symbol symbol) { return symbol >= kFirstMarkerSymbol; }
// In a text of the format.
constexpr size_t width_of(Symbol symbol) { return is_marker(symbol) ? 2 : 1; }

inline Symbol symbol_at(std::string_view text, size_t at) {
  if (at >= text.size()) return kNoSymbol;
  if (text[at] != kMarkerEscape) return static_cast<uint8_t>(text[at]);
  return static_cast<Symbol>(kFirstMarkerSymbol + marker_number(text[at + 1]));
}

// What a reader does with a symbol. After a refusal it is in no state to go on, so whatever may be
// refused is tried on a copy.
enum class Reading : uint8_t {
  kTaken,
  kRefused,
  kPassedOn  // what it was reading has ended, and the symbol is for whatever comes next
};

constexpr Reading taken_if(bool is_allowed) {
  return is_allowed ? Reading::kTaken : Reading::kRefused;
}

// What the reading of one token gives. With no buffer it is only counted. A token that would give
// more than kMaxTokenBytes is refused.
struct TokenOutput {
  char* buffer = nullptr;
  size_t size = 0;

  [[nodiscard]] bool add(std::string_view bytes) {
    if (bytes.size() > kMaxTokenBytes - size) return false;
    if (buffer != nullptr) std::memcpy(buffer + size, bytes.data(), bytes.size());
    size += bytes.size();
    return true;
  }
};

}  // namespace thimble::core
