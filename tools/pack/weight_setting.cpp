#include "tools/pack/weight_setting.hpp"

#include <charconv>

#include "tools/weights/allocation.hpp"

namespace thimble::tools {
namespace {

// What qN has beyond N bits: for the scales, and to widen the most sensitive matrices.
constexpr double kSpareBits = 1.0 / 3;

}  // namespace

WeightSetting WeightSetting::parse(std::string_view text) {
  if (text == "f16") return {Kind::kPlain, core::WeightType::kF16};
  if (text == "quick") return {Kind::kQuick, core::WeightType::kQ8};
  if (text == "q8") return {.kind = Kind::kBudget, .bits = kMostWeightBits};
  if (text.size() == 2 && text[0] == 'q' && text[1] >= '3' && text[1] <= '7') {
    return {.kind = Kind::kBudget, .bits = text[1] - '0' + kSpareBits};
  }
  double bits = 0;
  const char* end = std::to_address(text.end());
  const bool is_number = std::from_chars(std::to_address(text.begin()), end, bits).ptr == end;
  if (is_number && bits >= kLeastWeightBits && bits <= kMostWeightBits) {
    return {.kind = Kind::kBudget, .bits = bits};
  }
  throw UsageError(join("--weights takes q3 to q8, mean bits from ", kLeastWeightBits, " to ",
                        kMostWeightBits, ", quick or f16, and not \"", text, '"'));
}

WeightSetting WeightSetting::resolved(const Draft& draft, bool has_to_fit) const {
  if (kind != Kind::kDefault) return *this;
  // Without a tokenizer there is no text on which fewer bits could be shown to be safe.
  const bool stays_plain = !has_to_fit && (draft.keeps_types || !draft.model.tokenizer);
  return {stays_plain ? Kind::kPlain : Kind::kSmallest};
}

}  // namespace thimble::tools
