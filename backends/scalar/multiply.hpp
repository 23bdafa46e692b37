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

  // Takes one token's products with the strip's first 16 columns, and with the other 16.
  void add(const SlabSums& first, const SlabSums& second, const ActivationStrip& input,
           RowSums& sums) const;

 private:
  WeightType type_;
  const std::byte* factors_;
  RowSums scales_, extras_;
};

// Applies the rows' own scales, if they have any, and stores the tokens' sums from `out` on.
void finish_panel(const Matrix& matrix, uint32_t panel, std::span<RowSums> sums, float* out);

// Backend::multiply, given an add_strip(StripWork) that adds one strip's products to the sums.
template <typename AddStrip>
void multiply_by_strips(const Matrix& matrix, Range panels, uint32_t tokens, float* out,
                        AddStrip add_strip) {
  const size_t strips = matrix.strips();
  const size_t strip_bytes = weight_strip_bytes(matrix.type);
  std::array<RowSums, kTokensAtOnce> all_sums;
  for (uint32_t panel = panels.begin; panel < panels.end; ++panel) {
    for (size_t first = 0; first < tokens; first += kTokensAtOnce) {
      const std::span sums(all_sums.data(), std::min<size_t>(kTokensAtOnce, tokens - first));
      for (RowSums& of_token : sums) clear(of_token);
      const std::byte* strip = matrix.data + panel * strips * strip_bytes;
      for (size_t i = 0; i < strips; ++i, strip += strip_bytes) {
        add_strip(StripWork{strip, i, first, sums});
      }
      finish_panel(matrix, panel, sums, out + first * matrix.rows);
    }
  }
}

void multiply_f16(const Matrix& matrix, Range panels, const Activations& input, float* out);

}  // namespace thimble::core::scalar
