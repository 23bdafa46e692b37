// The ranges that a schema's bounds describe. Both ends are included.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <limits>

namespace thimble::tools {

// Of a string's characters, an array's items or an object's properties.
struct CountRange {
  static constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

  uint32_t least = 0;
  uint32_t most = kUnbounded;

  [[nodiscard]] bool is_empty() const { return least > most; }
  [[nodiscard]] bool is_bounded() const { return most != kUnbounded; }
  [[nodiscard]] bool contains(size_t count) const { return count >= least && count <= most; }
  void narrow(const CountRange& other) {
    *this = {std::max(least, other.least), std::min(most, other.most)};
  }
  auto operator<=>(const CountRange&) const = default;
};

struct NumberRange {
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  double least = -kUnbounded;
  double most = kUnbounded;

  [[nodiscard]] bool contains(double number) const { return number >= least && number <= most; }
  void narrow(const NumberRange& other) {
    *this = {std::max(least, other.least), std::min(most, other.most)};
  }
  auto operator<=>(const NumberRange&) const = default;
};

}  // namespace thimble::tools
