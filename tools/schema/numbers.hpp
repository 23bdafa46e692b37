// The spellings of the numbers that a schema allows.
#pragma once

#include <vector>

#include "tools/schema/language.hpp"

namespace thimble::tools {

// digits × 10^exponent. Multiples are judged in decimal, so that 0.07 is one of 0.01.
struct Decimal {
  uint64_t digits = 1;
  int exponent = 0;

  // The shortest that reads back as a finite number, without its sign.
  static Decimal of(double number);
  // This one is not zero.
  [[nodiscard]] bool divides(Decimal other) const;
  auto operator<=>(const Decimal&) const = default;
};

// Each remainder of a factor takes states of its own.
inline constexpr uint64_t kMostFactorDigits = 1024;

struct NumberRules {
  NumberRange range;
  bool is_whole = false;
  std::vector<Decimal> factors;
  std::vector<Decimal> non_factors;
  std::vector<double> excluded;

  auto operator<=>(const NumberRules&) const = default;
};

// At most 15 digits on each side of the point. Only a number with no rules may have an exponent.
SharedLanguage number_language(const NumberRules& rules, Budget& budget);

}  // namespace thimble::tools
