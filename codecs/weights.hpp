// Weight matrices, and the 8-bit activations that they are multiplied by.
//
// A matrix is stored in panels of 16 rows, the last one zero-padded. A panel is a series of strips,
// each for 32 columns, in the order that a product reads them:
//
//   codes   | 16 f16 scales, one a row | 16 f16 extras, if the type has them | a slab |
//   f16     | 32 columns of 16 halves                                                 |
//
// The slab's lanes are rows and its terms are columns. A weight is scale * level, where
//
//   q4, q5, q6     level = code - 2^(bits - 1); q6's extra is the scale of columns 16 to 31
//   q8             level = the code as an int8
//   q4min, q5min   level = code, and the extra is added to the weight
//   q4table        level = kTableLevels[code]
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "codecs/numeric.hpp"
#include "codecs/slab.hpp"

namespace thimble::core {

// The low five bits are the number of bits in a code.
enum class WeightType : uint8_t {
  kQ4 = 4,
  kQ5 = 5,
  kQ6 = 6,
  kQ8 = 8,
  kF16 = 16,
  kQ4Min = 32 + 4,
  kQ5Min = 32 + 5,
  kQ4Table = 64 + 4,
};

inline constexpr std::array<WeightType, 8> kWeightTypes = {
    WeightType::kQ4,  WeightType::kQ5,    WeightType::kQ6,    WeightType::kQ8,
    WeightType::kF16, WeightType::kQ4Min, WeightType::kQ5Min, WeightType::kQ4Table};

inline constexpr uint32_t kPanelRows = kSlabLanes;
inline constexpr uint32_t kStripSize = kSlabTerms;
inline constexpr size_t kWeightScaleBytes = size_t{2} * kPanelRows;
// Those of GGUF's IQ4_NL.
inline constexpr std::array<int8_t, 16> kTableLevels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                        1,    13,   25,  38,  53,  69,  89,  113};

constexpr bool is_weight_type(unsigned value) {
  return std::any_of(kWeightTypes.begin(), kWeightTypes.end(),
                     [&](WeightType type) { return static_cast<unsigned>(type) == value; });
}

// Calls `visit` with the type as a constant.
template <size_t kIndex = 0, typename Visit>
void visit_weight_type(WeightType type, Visit visit) {
  if constexpr (kIndex < kWeightTypes.size()) {
    constexpr WeightType kType = kWeightTypes[kIndex];
    if (type == kType) return visit(std::integral_constant<WeightType, kType>());
    visit_weight_type<kIndex + 1>(type, visit);
  }
}

constexpr unsigned weight_bits(WeightType type) { return static_cast<unsigned>(type) % 32; }
constexpr bool has_minimum(WeightType type) { return static_cast<unsigned>(type) / 32 == 1; }
constexpr bool has_two_scales(WeightType type) { return type == WeightType::kQ6; }

// Where a strip's slab starts.
constexpr size_t weight_header_bytes(WeightType type) {
  if (type == WeightType::kF16) return 0;
  return has_minimum(type) || has_two_scales(type) ? 2 * kWeightScaleBytes : kWeightScaleBytes;
}

constexpr size_t weight_strip_bytes(WeightType type) {
  return weight_header_bytes(type) + slab_bytes(weight_bits(type));
}

constexpr int weight_level(WeightType type, unsigned code) {
  if (type == WeightType::kQ4Table) return kTableLevels[code];
  if (type == WeightType::kQ8) return static_cast<int>(code ^ 0x80U) - 0x80;
  return static_cast<int>(code) -
         (has_minimum(type) ? 0 : static_cast<int>((1U << weight_bits(type)) / 2));
}

// A view. `columns` is a multiple of kStripSize.
struct Matrix {
  const std::byte* data = nullptr;
  WeightType type = WeightType::kF16;
  uint32_t rows = 0;
  uint32_t columns = 0;

  [[nodiscard]] constexpr uint32_t panels() const { return ceil_div(rows, kPanelRows); }
  [[nodiscard]] constexpr uint32_t strips() const { return columns / kStripSize; }
  [[nodiscard]] constexpr size_t panel_bytes() const { return strips() * weight_strip_bytes(type); }
  [[nodiscard]] constexpr uint64_t bytes() const { return uint64_t{panels()} * panel_bytes(); }
};

// One row of a strip, of any type but f16.
struct WeightStrip {
  uint16_t scale = 0;
  uint16_t extra = 0;
  std::array<uint8_t, kStripSize> codes{};

  void write(WeightType type, size_t lane, std::byte* strip) const;
  void decode(WeightType type, std::span<float> values) const;
};

// Quantizes one row to q4, q5, q6, q8 or f16, and writes it into a panel. False if a value is not
// finite or is too large for an f16.
[[nodiscard]] bool pack_row(WeightType type, std::span<const float> values, size_t lane,
                            std::byte* panel);

void unpack_row(const Matrix& matrix, uint32_t row, std::span<float> values);

// 32 activations: value ~ scale * code, with codes in [-127, 127].
struct ActivationStrip {
  std::array<int8_t, kStripSize> codes;
  float scale;        // not finite if a value was not, which then spreads to the logits
  int32_t sum;        // of the codes
  int32_t first_sum;  // of the first 16
};

// Rounds values to integers in [-limit, limit] and returns what 1 stands for.
inline float quantize_symmetric(std::span<const float> values, float limit,
                                std::span<int8_t> codes) {
  const float largest = flush_tiny(max_abs(values));
  const bool usable = largest > 0 && is_finite(largest);
  const float gain = usable ? limit / largest : 0.0F;
  for (size_t i = 0; i < values.size(); ++i) {
    codes[i] = static_cast<int8_t>(usable ? round_to_int(values[i] * gain) : 0);
  }
  return largest / limit;
}

}  // namespace thimble::core
