// What `pack --weights` asks for.
#pragma once

#include <optional>
#include <string_view>

#include "tools/draft/draft.hpp"

namespace thimble::tools {

struct WeightSetting {
  enum class Kind : uint8_t {
    kDefault,   // `resolved` makes it one of the others
    kPlain,     // rounded to the nearest level, with no calibration
    kQuick,     // the same at 8 bits, but rotated by signs alone
    kBudget,    // calibrated, with these mean bits
    kSmallest,  // calibrated, with the fewest bits that measure safe, or the most that fit
  };

  Kind kind = Kind::kDefault;
  std::optional<core::WeightType> plain;  // without one, as place_plain_matrices chooses
  double bits = 0;

  // "q3" to "q8", mean bits such as "4.4", "quick" or "f16". Throws UsageError.
  static WeightSetting parse(std::string_view text);

  [[nodiscard]] WeightSetting resolved(const Draft& draft, bool has_to_fit) const;
  [[nodiscard]] bool is_calibrated() const {
    return kind == Kind::kBudget || kind == Kind::kSmallest;
  }
};

}  // namespace thimble::tools
