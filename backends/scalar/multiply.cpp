// Matrix products and the operations between them. A strip of 32 columns is summed on its own
// (exactly, if it is quantized), and strips are added in order.
#include "backends/scalar/multiply.hpp"

#include <numeric>

namespace thimble::core::scalar {
namespace {

void add_f16_strip(const StripWork& work, const float* values, size_t stride) {
  std::array<float, size_t{kPanelRows} * kStripSize> weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = from_f16(load_half(work.strip + 2 * i));
  }
  for (size_t token = 0; token < work.sums.size(); ++token) {
    RowSums part{};
    for (size_t term = 0; term < kStripSize; ++term) {
      for (size_t lane = 0; lane < kPanelRows; ++lane) {
        part[lane] += weights[term * kPanelRows + lane] * values[token * stride + term];
      }
    }
    for (size_t lane = 0; lane < kPanelRows; ++lane) work.sums[token][lane] += part[lane];
  }
}

// GCC makes slower loops of this if it is inlined beside the other types' code.
template <WeightType kType>
[[gnu::noinline]] void unpack_as(const std::byte* strip, SlabLevels& levels) {
  const auto to_level = [](unsigned code) { return weight_level(kType, code); };
  unpack_slab(strip + weight_header_bytes(kType), weight_bits(kType), to_level, levels);
}

void unpack_levels(WeightType type, const std::byte* strip, SlabLevels& levels) {
  // The commonest two get code of their own.
  if (type == WeightType::kQ4) {
    unpack_as<WeightType::kQ4>(strip, levels);
  } else if (type == WeightType::kQ8) {
    unpack_as<WeightType::kQ8>(strip, levels);
  } else {
    const auto to_level = [=](unsigned code) { return weight_level(type, code); };
    unpack_slab(strip + weight_header_bytes(type), weight_bits(type), to_level, levels);
  }
}

// Takes the products with each side of a strip, and leaves what the scales and the extras are
// multiplied by.
void apply_factors(const std::byte* factors, const ActivationStrip& input, SlabSums& first,
                   SlabSums& second) {
#pragma GCC unroll 1
  for (size_t lane = 0; lane < kPanelRows; ++lane) {
    const int word = load_half(factors + 2 * lane);
    const auto factor = [&](int shift) { return word >> shift & kLargestFactor; };
    first[lane] =
        first[lane] * factor(scale_factor_shift(0)) + second[lane] * factor(scale_factor_shift(1));
    second[lane] = input.first_sum * factor(extra_factor_shift(0)) +
                   (input.sum - input.first_sum) * factor(extra_factor_shift(1));
  }
}

void add_quantized_strip(const Matrix& matrix, const StripWork& work,
                         const ActivationStrip* inputs) {
  SlabLevels levels;
  unpack_levels(matrix.type, work.strip, levels);
  const StripScaling scaling(matrix, work);
  for (size_t token = 0; token < work.sums.size(); ++token) {
    const ActivationStrip& input = inputs[token * matrix.strips()];
    SlabSums first{};
    SlabSums second{};
    add_products<0, kSlabTerms / 2>(levels, input.codes.data(), first);
    add_products<kSlabTerms / 2>(levels, input.codes.data(), second);
    scaling.add(first, second, input, work.sums[token]);
  }
}

}  // namespace

[[gnu::noinline]] void read_halves(const std::byte* halves, float* values) {
#pragma GCC unroll 1
  for (size_t lane = 0; lane < kPanelRows; ++lane) {
    values[lane] = from_f16(load_half(halves + 2 * lane));
  }
}

StripScaling::StripScaling(const Matrix& matrix, const StripWork& work) : type_(matrix.type) {
  const StripScales at(type_, work.strip, work.index, matrix.strips());
  factors_ = at.factors;
  if (has_row_scales(type_)) {
    scales_.fill(1);  // a row's own scale is applied at the end
  } else {
    read_halves(at.scales, scales_.data());
  }
  if (has_extras(type_)) read_halves(at.extras, extras_.data());
}

void StripScaling::add(SlabSums& first, SlabSums& second, const ActivationStrip& input,
                       RowSums& sums) const {
  // `first` becomes what the scales are multiplied by, and `second` what the extras are.
  if (has_factors(type_)) {
    apply_factors(factors_, input, first, second);
  } else if (!has_two_scales(type_)) {
    for (size_t lane = 0; lane < kPanelRows; ++lane) first[lane] += second[lane];
    second.fill(input.sum);
  }
  const float unit = input.scale;
  RowSums parts;
  if (has_extras(type_)) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kPanelRows; ++lane) {
      const float extra = static_cast<float>(second[lane]) * extras_[lane];
      parts[lane] = (static_cast<float>(first[lane]) * scales_[lane] + extra) * unit;
    }
  } else {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < kPanelRows; ++lane) {
      parts[lane] = static_cast<float>(first[lane]) * (scales_[lane] * unit);
    }
  }
  for (size_t lane = 0; lane < kPanelRows; ++lane) sums[lane] += parts[lane];
}

[[gnu::noinline]] void store_panel(const Matrix& matrix, uint32_t panel, const RowSums& scales,
                                   std::span<const RowSums> sums, float* out) {
  const uint32_t rows = std::min(kPanelRows, matrix.rows - panel * kPanelRows);
  out += size_t{panel} * kPanelRows;
  for (const RowSums& of_token : sums) {
#pragma GCC unroll 1
    for (size_t lane = 0; lane < rows; ++lane) out[lane] = of_token[lane] * scales[lane];
    out += matrix.rows;
  }
}

void rotate_input(const float* gains, std::span<float> values) {
  for (size_t i = 0; i < values.size(); ++i) values[i] *= gains[i];
  hadamard_groups(values, kRotatedChannels);
  for (float& value : values) value = flush_tiny(value);
}

void quantize(std::span<const float> values, ActivationStrip* strips) {
  for (size_t i = 0; i < values.size() / kStripSize; ++i) {
    ActivationStrip& strip = strips[i];
    strip.scale = quantize_symmetric(values.subspan(i * kStripSize, kStripSize), 127, strip.codes);
    const auto first = std::span(strip.codes).first<kStripSize / 2>();
    const auto second = std::span(strip.codes).last<kStripSize / 2>();
    strip.set_sums(std::accumulate(first.begin(), first.end(), int32_t{0}),
                   std::accumulate(second.begin(), second.end(), int32_t{0}));
  }
}

void multiply_f16(const Matrix& matrix, Range panels, const Activations& input, float* out) {
  multiply_by_strips(matrix, panels, input.tokens, out, [&](const StripWork& work) {
    const size_t first = work.first_token * matrix.columns + work.index * kStripSize;
    add_f16_strip(work, input.values + first, matrix.columns);
  });
}

void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out) {
  if (matrix.type == WeightType::kF16) return multiply_f16(matrix, panels, input, out);
  multiply_by_strips(matrix, panels, input.tokens, out, [&](const StripWork& work) {
    add_quantized_strip(matrix, work,
                        input.strips + work.first_token * matrix.strips() + work.index);
  });
}

void activate(Activation activation, std::span<float> gate, const float* up) {
  for (size_t i = 0; i < gate.size(); ++i) {
    const float x = gate[i];
    const float value = x / (1.0F + exp2(x * (activation.linear + activation.cubic * x * x)));
    gate[i] = flush_tiny(up == nullptr ? value : value * up[i]);
  }
}

}  // namespace thimble::core::scalar
