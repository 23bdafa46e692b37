// Matrix products with quantized weights. A batch takes two panels at a time, so that each
// broadcast of an activation serves both, and decodes their strips once for all its tokens.
#include "backends/avx512/products.hpp"

namespace thimble::core::avx512 {
namespace {

constexpr size_t kTokensAtOnce = 64;
constexpr size_t kTokensInFlight = 4;

constexpr LevelTable raised_levels(WeightType type) {
  return make_level_table(weight_bits(type), [=](unsigned code) {
    return weight_level(type, code) + weight_zero(type);
  });
}

// One strip of a panel, with its levels raised by weight_zero.
struct Strip {
  Ints quads[kSlabQuads];
  Floats scales;
  const std::byte* extras;
};

template <bool kVbmi, WeightType kType>
THIMBLE_AVX512_INLINE void decode(const std::byte* bytes, Strip& strip) {
  constexpr unsigned kBits = weight_bits(kType);
  if constexpr (!has_row_scales(kType)) strip.scales = load_f16(bytes);
  strip.extras = bytes + kWeightScaleBytes;
#pragma GCC unroll 8
  for (size_t quad = 0; quad < kSlabQuads; ++quad) {
    const Ints codes = read_codes<kBits>(bytes + weight_header_bytes(kType), quad);
    if constexpr (kType == WeightType::kQ4Table || has_row_scales(kType)) {
      static constexpr LevelTable kLevels = raised_levels(kType);
      strip.quads[quad] = look_up<kVbmi, kBits>(kLevels, codes);
    } else {
      strip.quads[quad] =
          kBits == 8 ? codes ^ splat_byte(0x80) : codes & splat_byte((1U << kBits) - 1);
    }
  }
}

template <size_t kPanels, size_t kTokens>
struct StripDots {
  Floats of[kTokens][kPanels];
};

// Over the quads [kBegin, kEnd), which are all or a half.
template <bool kVnni, WeightType kType, size_t kBegin, size_t kEnd, size_t kTokens, size_t kPanels>
THIMBLE_AVX512_INLINE void multiply_quads(const Strip (&strips)[kPanels],
                                          const ActivationStrip* inputs, size_t stride,
                                          StripDots<kPanels, kTokens>& products) {
  constexpr size_t kGroup = avx2::group_for(kType);
  Ints dots[kTokens][kPanels];
  Ints pairs[kTokens][kPanels] = {};
#pragma GCC unroll 4
  for (size_t token = 0; token < kTokens; ++token) {
    const ActivationStrip& input = inputs[token * stride];
    int32_t sum = kEnd == kSlabQuads ? input.sum : input.first_sum;
    if (kBegin > 0) sum -= input.first_sum;
#pragma GCC unroll 2
    for (Ints& dot : dots[token]) dot = _mm512_set1_epi32(-weight_zero(kType) * sum);
  }
#pragma GCC unroll 8
  for (size_t quad = kBegin; quad < kEnd; ++quad) {
#pragma GCC unroll 4
    for (size_t token = 0; token < kTokens; ++token) {
      const Ints four = splat_quad(&inputs[token * stride].codes[4 * quad]);
#pragma GCC unroll 2
      for (size_t p = 0; p < kPanels; ++p) {
        if constexpr (kVnni) {
          add_quad_products(dots[token][p], strips[p].quads[quad], four);
        } else {
          const Ints product = _mm512_maddubs_epi16(strips[p].quads[quad], four);
          Ints& pair = pairs[token][p];
          pair = quad % kGroup == 0 ? product : _mm512_add_epi16(pair, product);
          __asm__ volatile("" : "+v"(pair));  // as in avx2::dot_lanes
          if (quad % kGroup == kGroup - 1)
            dots[token][p] = _mm512_add_epi32(dots[token][p], widen_pairs(pair));
        }
      }
    }
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kTokens * kPanels; ++i) {
    products.of[i / kPanels][i % kPanels] = to_floats(dots[i / kPanels][i % kPanels]);
  }
}

template <bool kVnni, WeightType kType, size_t kTokens, size_t kPanels>
THIMBLE_AVX512_INLINE void add_strip(const Strip (&strips)[kPanels], const ActivationStrip* inputs,
                                     size_t stride, Floats (*sums)[kPanels]) {
  constexpr size_t kCut = has_two_scales(kType) ? kSlabQuads / 2 : kSlabQuads;
  StripDots<kPanels, kTokens> first;
  StripDots<kPanels, kTokens> second;
  multiply_quads<kVnni, kType, 0, kCut>(strips, inputs, stride, first);
  if constexpr (has_two_scales(kType)) {
    multiply_quads<kVnni, kType, kCut, kSlabQuads>(strips, inputs, stride, second);
  }
#pragma GCC unroll 8
  for (size_t i = 0; i < kTokens * kPanels; ++i) {
    const size_t token = i / kPanels;
    const size_t p = i % kPanels;
    const ActivationStrip& input = inputs[token * stride];
    if constexpr (has_two_scales(kType) || has_minimum(kType)) {
      const Floats extra =
          has_minimum(kType) ? to_floats(_mm512_set1_epi32(input.sum)) : second.of[token][p];
      sums[token][p] +=
          (first.of[token][p] * strips[p].scales + extra * load_f16(strips[p].extras)) *
          splat(input.scale);
    } else if constexpr (has_row_scales(kType)) {
      sums[token][p] += first.of[token][p] * splat(input.scale);
    } else {
      sums[token][p] += first.of[token][p] * (strips[p].scales * splat(input.scale));
    }
  }
}

// With kSingle the compiler knows that there is one token, and keeps its sums in registers.
template <bool kVnni, WeightType kType, bool kSingle, size_t kPanels>
THIMBLE_AVX512 void multiply_panels(const Matrix& matrix, const size_t (&panels)[kPanels],
                                    const Activations& input, size_t first, float* out) {
  constexpr size_t kBytes = weight_strip_bytes(kType);
  const size_t tokens = kSingle ? 1 : std::min(kTokensAtOnce, input.tokens - first);
  const size_t count = matrix.strips();
  Floats sums[kSingle ? 1 : kTokensAtOnce][kPanels];
  for (size_t token = 0; token < tokens; ++token) {
    for (Floats& sum : sums[token]) sum = splat(0);
  }
  const std::byte* bytes[kPanels];
  for (size_t p = 0; p < kPanels; ++p) {
    bytes[p] = matrix.data + panels[p] * matrix.panel_bytes();
    avx2::claim_lines(out + first * matrix.rows + panels[p] * kPanelRows, matrix.rows, tokens);
    if constexpr (has_row_scales(kType)) {
      prefetch(matrix.data + matrix.row_scales_offset(panels[p]), kLineBytes, 1);
    }
  }
  // A batch takes neighbouring panels, and is slow enough to fetch the next two meanwhile.
  const size_t ahead = kSingle ? stream_ahead(kBytes) : kPanels * matrix.panel_bytes();
  for (size_t i = 0; i < count; ++i) {
    size_t token = 0;
#pragma GCC unroll 2
    for (const std::byte* strip : bytes) prefetch(strip, ahead, kBytes);
    Strip strips[kPanels];
#pragma GCC unroll 2
    for (size_t p = 0; p < kPanels; ++p) decode<kVnni, kType>(bytes[p], strips[p]);
    const ActivationStrip* inputs = input.strips + first * count + i;
    for (; token + kTokensInFlight <= tokens; token += kTokensInFlight) {
      add_strip<kVnni, kType, kTokensInFlight>(strips, inputs + token * count, count, sums + token);
    }
    for (; token < tokens; ++token) {
      add_strip<kVnni, kType, 1>(strips, inputs + token * count, count, sums + token);
    }
#pragma GCC unroll 2
    for (const std::byte*& strip : bytes) strip += kBytes;
  }
#pragma GCC unroll 2
  for (size_t p = 0; p < kPanels; ++p) {
    const size_t row = panels[p] * kPanelRows;
    const auto rows = static_cast<__mmask16>((1U << std::min(matrix.rows - row, kWidth)) - 1);
    for (size_t token = 0; token < tokens; ++token) {
      if constexpr (has_row_scales(kType)) {
        sums[token][p] *= load_f16(matrix.data + matrix.row_scales_offset(panels[p]));
      }
      _mm512_mask_storeu_ps(out + (first + token) * matrix.rows + row, rows, sums[token][p]);
    }
  }
}

template <bool kVnni, WeightType kType>
THIMBLE_AVX512 void multiply_as(const Matrix& matrix, Range panels, const Activations& input,
                                float* out) {
  if (input.tokens == 1) {
    for (size_t panel = panels.begin; panel < panels.end; ++panel) {
      multiply_panels<kVnni, kType, true>(matrix, {panel}, input, 0, out);
    }
    return;
  }
  for (size_t first = 0; first < input.tokens; first += kTokensAtOnce) {
    for (size_t panel = panels.begin; panel < panels.end; panel += 2) {
      const size_t second = std::min<size_t>(panel + 1, panels.end - 1);
      multiply_panels<kVnni, kType, false>(matrix, {panel, second}, input, first, out);
    }
  }
}

}  // namespace

template <bool kVbmi>
void Products<kVbmi>::multiply(const Matrix& matrix, Range panels, const Activations& input,
                               float* out) {
  visit_weight_type(matrix.type, [&](auto type) {
    constexpr WeightType kType = decltype(type)::value;
    // Only AVX2 can move a level's sign to an activation.
    if constexpr (avx2::stays_signed(kVbmi, kType)) {
      avx2::Products<false>::multiply(matrix, panels, input, out);
    } else if constexpr (kType != WeightType::kF16) {
      multiply_as<kVbmi, kType>(matrix, panels, input, out);
    }
  });
}

template void Products<false>::multiply(const Matrix&, Range, const Activations&, float*);
template void Products<true>::multiply(const Matrix&, Range, const Activations&, float*);

}  // namespace thimble::core::avx512
