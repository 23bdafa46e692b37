// The parts of a matrix product that lie around its integer products. backends/micro uses them too.
#pragma once

#include "backends/scalar/scalar.hpp"
#include "codecs/half.hpp"

namespace thimble::core::scalar {

inline constexpr uint32_t kTokensAtOnce = 16;
using RowSums = std::array<float, kPanelRows>;

constexpr bool has_extras(WeightType type) { return weight_header_bytes(type) > kWeightScaleBytes; }

// One strip of one panel, and the tokens that are multiplied by it at once.
struct StripWork {
  const std::byte* strip;
  size_t index;  // in its panel
  size_t first_token;
  std::span<RowSums> sums;  // of each token, over the strips so far
};

// The numbers that turn a strip's integer products into floats.
class StripScaling {
 public:
  StripScaling(const Matrix& matrix, const StripWork& work);

  // Takes one token's products with the strip's first 16 columns and with the other 16, and
  // overwrites them.
  void add(SlabSums& first, SlabSums& second, const ActivationStrip& input, RowSums& sums) const;

 private:
  WeightType type_;
  const std::byte* factors_;
  RowSums scales_, extras_;
};

// Converts a half for each row of a panel.
void read_halves(const std::byte* halves, float* values);

// Stores the tokens' sums times the rows' scales. `out` is the first token's output.
void store_panel(const Matrix& matrix, uint32_t panel, const RowSums& scales,
                 std::span<const RowSums> sums, float* out);

// Backend::multiply, given an add_strip(StripWork) that adds one strip's products to the sums.
template <auto kReadHalves = read_halves, typename AddStrip>
void multiply_by_strips(const Matrix& matrix, Range panels, uint32_t tokens, float* out,
                        AddStrip add_strip) {
  const size_t strips = matrix.strips();
  const size_t strip_bytes = weight_strip_bytes(matrix.type);
  std::array<RowSums, kTokensAtOnce> all_sums;
  RowSums row_scales;
  row_scales.fill(1);
  for (uint32_t panel = panels.begin; panel < panels.end; ++panel) {
    if (has_row_scales(matrix.type)) {
      kReadHalves(matrix.data + matrix.row_scales_offset(panel), row_scales.data());
    }
    for (size_t first = 0; first < tokens; first += kTokensAtOnce) {
      const std::span sums(all_sums.data(), std::min<size_t>(kTokensAtOnce, tokens - first));
      for (RowSums& of_token : sums) clear(of_token);
      const std::byte* strip = matrix.data + panel * strips * strip_bytes;
      for (size_t i = 0; i < strips; ++i, strip += strip_bytes) {
        add_strip(StripWork{strip, i, first, sums});
      }
      store_panel(matrix, panel, row_scales, sums, out + first * matrix.rows);
    }
  }
}

void multiply_f16(const Matrix& matrix, Range panels, const Activations& input, float* out);

}  // namespace thimble::core::scalar
