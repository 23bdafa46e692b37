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

struct TokenStrips {
  const ActivationStrip* strips;
  size_t stride;  // from one token's to the next's

  // Calls visit(activations, sums) for each token of the work.
  template <typename Visit>
  void for_each(const StripWork& work, Visit visit) const {
    size_t at = work.first_token * stride + work.index;
    for (RowSums& sums : work.sums) {
      visit(strips[at], sums);
      at += stride;
    }
  }
};

// Each way to add a strip gets a loop of its own, with all that it can inline.
template <typename AddStrip>
[[gnu::noinline, gnu::flatten]] void multiply_with(const Matrix& matrix, Range panels,
                                                   uint32_t tokens, float* out, AddStrip add) {
  scalar::multiply_by_strips<read_halves>(matrix, panels, tokens, out, add);
}

}  // namespace

void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) {
  const WeightType type = matrix.type;
  if (type == WeightType::kF16) return scalar::multiply_f16(matrix, panels, input, out);
  const Code* code = &weight_code(type);
  const TokenStrips tokens{input.strips, matrix.strips()};

  const auto add_rows_in_place = [=](const StripWork& work) {
    tokens.for_each(work, [&](const ActivationStrip& token, RowSums& sums) {
      SlabSums dots;
      multiply_rows(type, work.strip, token.codes.data(), dots);
      add_scaled(dots, token.scale, sums.data());
    });
  };
  const auto add_decoded_rows = [=](const StripWork& work) {
    const SlabProducts slab(work.strip, *code, work.sums.size());
    tokens.for_each(work, [&](const ActivationStrip& token, RowSums& sums) {
      SlabSums dots;
      slab.multiply(token.codes.data(), dots);
      add_scaled(dots, token.scale, sums.data());
    });
  };
  const auto add_with_scales = [=](const StripWork& work) {
    const SlabProducts slab(work.strip + kWeightScaleBytes, *code, work.sums.size());
    RowSums scales;
    read_halves(work.strip, scales.data());
    tokens.for_each(work, [&](const ActivationStrip& token, RowSums& sums) {
      SlabSums dots;
      slab.multiply(token.codes.data(), dots);
      add_scaled(dots, scales.data(), token.scale, sums.data());
    });
  };
  const auto add_with_extras = [=, &matrix](const StripWork& work) {
    const SlabProducts slab(work.strip + 2 * kWeightScaleBytes, *code, work.sums.size());
    const scalar::StripScaling scaling(matrix, work);
    tokens.for_each(work, [&](const ActivationStrip& token, RowSums& sums) {
      std::array<SlabSums, 2> dots;
      for (size_t half = 0; half < dots.size(); ++half) {
        clear(dots[half]);
        slab.add_half(half, &token.codes[half * kHalfTerms], dots[half]);
      }
      scaling.add(dots[0], dots[1], token, sums);
    });
  };

  if (scalar::has_extras(type)) {
    multiply_with(matrix, panels, input.tokens, out, add_with_extras);
  } else if (!has_row_scales(type)) {
    multiply_with(matrix, panels, input.tokens, out, add_with_scales);
  } else if (input.tokens <= kMostRowTokens) {
    multiply_with(matrix, panels, input.tokens, out, add_rows_in_place);
  } else {
    multiply_with(matrix, panels, input.tokens, out, add_decoded_rows);
  }
}

}  // namespace thimble::core::micro
#endif
