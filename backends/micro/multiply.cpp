// Products of weights and activations.
#include "backends/scalar/multiply.hpp"

#include "backends/micro/slab_products.hpp"

#if THIMBLE_MICRO_BACKEND
namespace thimble::core::micro {
namespace {

using scalar::RowSums;
using scalar::StripWork;

constexpr auto kWeightCodes = [] {
  std::array<Code, kWeightTypes.size()> codes;
  for (size_t i = 0; i < codes.size(); ++i) {
    const WeightType type = kWeightTypes[i];
    codes[i] =
        Code::make(weight_bits(type), [=](unsigned code) { return weight_level(type, code); });
  }
  return codes;
}();

const Code& weight_code(WeightType type) {
  size_t index = 0;
  while (kWeightTypes[index] != type) ++index;
  return kWeightCodes[index];
}

// Backend::multiply, given what adds one strip. That is called as add(work, for_each_token), and
// calls for_each_token(visit) to have visit(input, sums) called for each token.
template <typename Add>
[[gnu::noinline, gnu::flatten]] void multiply_with(const Matrix& matrix, Range panels,
                                                   const Activations& input, float* out, Add add) {
  const ActivationStrip* inputs = input.strips;
  const size_t stride = matrix.strips();
  scalar::multiply_by_strips<read_halves>(matrix, panels, input.tokens, out,
                                          [=](const StripWork& work) {
                                            add(work, [&](auto visit) {
                                              size_t at = work.first_token * stride + work.index;
                                              for (RowSums& sums : work.sums) {
                                                visit(inputs[at], sums);
                                                at += stride;
                                              }
                                            });
                                          });
}

}  // namespace

void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) {
  const WeightType type = matrix.type;
  if (type == WeightType::kF16) return scalar::multiply_f16(matrix, panels, input, out);
  const Code* code = &weight_code(type);

  const auto add_rows_in_place = [=](const StripWork& work, auto for_each_token) {
    for_each_token([&](const ActivationStrip& token, RowSums& sums) {
      SlabSums dots;
      multiply_rows(type, work.strip, token.codes.data(), dots);
      add_scaled(dots, token.scale, sums.data());
    });
  };
  const auto add_decoded_rows = [=](const StripWork& work, auto for_each_token) {
    const SlabProducts slab(work.strip, *code, work.sums.size());
    for_each_token([&](const ActivationStrip& token, RowSums& sums) {
      SlabSums dots;
      slab.multiply(token.codes.data(), dots);
      add_scaled(dots, token.scale, sums.data());
    });
  };
  const auto add_with_scales = [=](const StripWork& work, auto for_each_token) {
    const SlabProducts slab(work.strip + kWeightScaleBytes, *code, work.sums.size());
    RowSums scales;
    read_halves(work.strip, scales.data());
    for_each_token([&](const ActivationStrip& token, RowSums& sums) {
      SlabSums dots;
      slab.multiply(token.codes.data(), dots);
      add_scaled(dots, scales.data(), token.scale, sums.data());
    });
  };
  const auto add_with_extras = [=, &matrix](const StripWork& work, auto for_each_token) {
    const SlabProducts slab(work.strip + 2 * kWeightScaleBytes, *code, work.sums.size());
    const scalar::StripScaling scaling(matrix, work);
    for_each_token([&](const ActivationStrip& token, RowSums& sums) {
      std::array<SlabSums, 2> dots;
      for (size_t half = 0; half < dots.size(); ++half) {
        clear(dots[half]);
        slab.add_half(half, &token.codes[half * kHalfTerms], dots[half]);
      }
      scaling.add(dots[0], dots[1], token, sums);
    });
  };

  if (scalar::has_extras(type)) {
    multiply_with(matrix, panels, input, out, add_with_extras);
  } else if (!has_row_scales(type)) {
    multiply_with(matrix, panels, input, out, add_with_scales);
  } else if (input.tokens <= kMostRowTokens) {
    multiply_with(matrix, panels, input, out, add_rows_in_place);
  } else {
    multiply_with(matrix, panels, input, out, add_decoded_rows);
  }
}

}  // namespace thimble::core::micro
#endif
