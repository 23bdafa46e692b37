// Matrix products with quantized weights.
#include "backends/avx2/products.hpp"
#include "backends/panel_streams.hpp"

namespace thimble::core::avx2 {
namespace {

constexpr size_t kTokensAtOnce = 32;
constexpr size_t kTokensInFlight = 4;
constexpr size_t kHalves = kPanelRows / kLanes;

template <WeightType kType>
THIMBLE_AVX2_INLINE Ints look_up_quad(const std::byte* half, size_t quad) {
  constexpr unsigned kBits = weight_bits(kType);
  static constexpr LevelShuffles kShuffles(kType, weight_zero(kType));
  const PlaneField high = high_field(kBits, quad);
  Ints index = read_field(half, low_field(kBits, quad));
  if constexpr (kBits == 3) index = _mm256_or_si256(index, read_field(half, high, 2));
  const Ints levels = _mm256_shuffle_epi8(load_table(kShuffles.low.data()), index);
  if constexpr (kBits <= 4) return levels;
  const Ints table = load_table(kShuffles.high[high.shift % 4].data());
  return _mm256_add_epi8(levels, _mm256_shuffle_epi8(table, read_field(half, high.nibble())));
}

// A quad's levels plus its zero.
template <WeightType kType>
THIMBLE_AVX2_INLINE Ints unsigned_quad(const std::byte* half, size_t quad) {
  constexpr unsigned kBits = weight_bits(kType);
  if constexpr (has_row_scales(kType)) return look_up_quad<kType>(half, quad);
  if constexpr (kBits == 8)
    return _mm256_xor_si256(load32(half + quad * kLineBytes), splat_byte(0x80));
  const Ints low = read_field(half, low_field(kBits, quad));
  if constexpr (kType == WeightType::kQ4Table) {
    return _mm256_shuffle_epi8(_mm256_xor_si256(load_table(kTableLevels.data()), splat_byte(0x80)),
                               low);
  }
  return kBits == 4 ? low : _mm256_or_si256(low, read_field(half, high_field(kBits, quad), 4));
}

// Eight rows of a strip.
struct HalfStrip {
  Quads slab;
  const std::byte* levels;  // if they stay signed; `slab` is then their magnitudes
  const std::byte* extras;
  Floats scales;
};

template <WeightType kType>
THIMBLE_AVX2_INLINE Floats without_zero(Ints dots, int32_t sum) {
  if constexpr (weight_zero(kType) == 0) return _mm256_cvtepi32_ps(dots);
  constexpr int kShift = std::countr_zero(static_cast<unsigned>(weight_zero(kType)));
  return _mm256_cvtepi32_ps(
      _mm256_sub_epi32(dots, _mm256_slli_epi32(_mm256_set1_epi32(sum), kShift)));
}

template <Vnni kVnni, WeightType kType, size_t kTokens>
THIMBLE_AVX2_INLINE void add_tokens(const HalfStrip& strip, size_t half,
                                    const ActivationStrip* inputs, size_t stride,
                                    Floats (*sums)[kHalves]) {
  constexpr size_t kGroup = group_for(kType);
  constexpr size_t kCut = has_two_scales(kType) ? kSlabQuads / 2 : kSlabQuads;
  Factors codes[kTokens];
#pragma GCC unroll 4
  for (size_t i = 0; i < kTokens; ++i) codes[i] = {inputs[i * stride].codes.data()};
  Dots<kTokens> first;
  if constexpr (stays_signed(kVnni != Vnni::kNone, kType)) {
    first = dot_signed_lanes<kTokens>(strip.slab, strip.levels, codes);
  } else {
    first = dot_lanes<kVnni, kTokens, kGroup, 0, kCut>(strip.slab, codes);
  }
  Dots<kTokens> second{};
  if constexpr (kCut < kSlabQuads) {
    second = dot_lanes<kVnni, kTokens, kGroup, kCut>(strip.slab, codes);
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < kTokens; ++i) {
    const ActivationStrip& input = inputs[i * stride];
    const Floats product =
        stays_signed(kVnni != Vnni::kNone, kType)
            ? _mm256_cvtepi32_ps(first.of[i])
            : without_zero<kType>(first.of[i], has_two_scales(kType) ? input.first_sum : input.sum);
    if constexpr (has_two_scales(kType) || has_minimum(kType)) {
      const Floats extra = has_minimum(kType)
                               ? _mm256_cvtepi32_ps(_mm256_set1_epi32(input.sum))
                               : without_zero<kType>(second.of[i], input.sum - input.first_sum);
      sums[i][half] +=
          (product * strip.scales + extra * load_f16(strip.extras)) * splat(input.scale);
    } else if constexpr (has_row_scales(kType)) {
      sums[i][half] += product * splat(input.scale);
    } else {
      sums[i][half] += product * (strip.scales * splat(input.scale));
    }
  }
}

template <Vnni kVnni, WeightType kType>
THIMBLE_AVX2_INLINE void add_half_strip(const std::byte* bytes, size_t half,
                                        const ActivationStrip* inputs, size_t stride, size_t tokens,
                                        Floats (*sums)[kHalves]) {
  const std::byte* header = bytes + half * 2 * kLanes;
  HalfStrip strip{{},
                  bytes + weight_header_bytes(kType) + half * kHalfLineBytes,
                  header + kWeightScaleBytes,
                  has_row_scales(kType) ? Floats{} : load_f16(header)};
  std::array<std::byte, slab_bytes(8)> looked_up;
  if constexpr (stays_signed(kVnni != Vnni::kNone, kType)) {
    if constexpr (kType == WeightType::kQ4Table) {
#pragma GCC unroll 8
      for (size_t quad = 0; quad < kSlabQuads; ++quad) {
        store32(&looked_up[quad * kLineBytes],
                _mm256_shuffle_epi8(load_table(kTableLevels.data()),
                                    read_field(strip.levels, low_field(4, quad))));
      }
      strip.levels = looked_up.data();
    }
    strip.slab = load_magnitudes(strip.levels);
  } else {
#pragma GCC unroll 8
    for (size_t quad = 0; quad < kSlabQuads; ++quad)
      strip.slab.of[quad] = unsigned_quad<kType>(strip.levels, quad);
  }
  size_t token = 0;
  for (; token + kTokensInFlight <= tokens; token += kTokensInFlight) {
    add_tokens<kVnni, kType, kTokensInFlight>(strip, half, inputs + token * stride, stride,
                                              sums + token);
  }
  for (; token < tokens; ++token)
    add_tokens<kVnni, kType, 1>(strip, half, inputs + token * stride, stride, sums + token);
}

template <Vnni kVnni, WeightType kType>
THIMBLE_AVX2_INLINE void add_strip(const std::byte* bytes, const ActivationStrip* inputs,
                                   size_t stride, size_t tokens, Floats (*sums)[kHalves]) {
#pragma GCC unroll 2
  for (size_t half = 0; half < kHalves; ++half) {
    add_half_strip<kVnni, kType>(bytes, half, inputs, stride, tokens, sums);
  }
}

// Stores each token's sums, if need be times their rows' scales.
template <WeightType kType>
THIMBLE_AVX2_INLINE void store_sums(const Matrix& matrix, size_t panel, size_t tokens,
                                    const Floats (*sums)[kHalves], float* out) {
  Floats scales[kHalves] = {};
  for (size_t half = 0; has_row_scales(kType) && half < kHalves; ++half) {
    scales[half] = load_f16(matrix.data + matrix.row_scales_offset(panel) + half * 2 * kLanes);
  }
  const size_t rows = matrix.rows - panel * kPanelRows;
  for (size_t token = 0; token < tokens; ++token) {
    float* target = out + token * matrix.rows + panel * kPanelRows;
    std::array<float, kPanelRows> ragged;
    float* whole = rows >= kPanelRows ? target : ragged.data();
#pragma GCC unroll 2
    for (size_t half = 0; half < kHalves; ++half) {
      const Floats sum = sums[token][half];
      store_floats(whole + half * kLanes, has_row_scales(kType) ? sum * scales[half] : sum);
    }
    if (rows < kPanelRows) std::copy_n(ragged.begin(), rows, target);
  }
}

// For one token, where memory is the limit.
template <Vnni kVnni, WeightType kType>
THIMBLE_AVX2 void multiply_streams(const Matrix& any, PanelGroup group,
                                   const ActivationStrip* inputs, float* out) {
  constexpr size_t kBytes = weight_strip_bytes(kType);
  const Matrix matrix = any.known_to_be<kType>();
  Floats sums[kMostStreams][kHalves] = {};
  for (size_t stream = 0; stream < group.count; ++stream) {
    prepare_panel<kType>(matrix, group.panel(stream), out, 1);
  }
  const size_t apart = group.step * matrix.panel_bytes();
  const std::byte* first = matrix.data + group.first * matrix.panel_bytes();
  for (size_t i = 0; i < matrix.strips(); ++i, first += kBytes) {
#pragma GCC unroll 1
    for (size_t stream = 0; stream < group.count; ++stream) {
      const std::byte* bytes = first + stream * apart;
      prefetch_stream(bytes, kBytes);
      add_strip<kVnni, kType>(bytes, inputs + i, 0, 1, &sums[stream]);
    }
  }
  for (size_t stream = 0; stream < group.count; ++stream) {
    store_sums<kType>(matrix, group.panel(stream), 1, &sums[stream], out);
  }
}

// One panel, and up to kTokensAtOnce tokens from `first` on.
template <Vnni kVnni, WeightType kType>
THIMBLE_AVX2 void multiply_panel(const Matrix& any, size_t panel, const Activations& input,
                                 size_t first, float* out) {
  const Matrix matrix = any.known_to_be<kType>();
  const size_t tokens = std::min(kTokensAtOnce, input.tokens - first);
  const ActivationStrip* inputs = input.strips + first * matrix.strips();
  out += first * matrix.rows;
  Floats sums[kTokensAtOnce][kHalves];
  for (size_t token = 0; token < tokens; ++token) sums[token][0] = sums[token][1] = splat(0);
  prepare_panel<kType>(matrix, panel, out, tokens);
  const std::byte* strip = matrix.data + panel * matrix.panel_bytes();
  for (size_t i = 0; i < matrix.strips(); ++i, strip += weight_strip_bytes(kType)) {
    prefetch(strip, matrix.panel_bytes(), weight_strip_bytes(kType));
    add_strip<kVnni, kType>(strip, inputs + i, matrix.strips(), tokens, sums);
  }
  store_sums<kType>(matrix, panel, tokens, sums, out);
}

template <Vnni kVnni, WeightType kType>
void multiply_as(const Matrix& matrix, Range panels, const Activations& input, float* out) {
  if (input.tokens == 1) {
    return for_each_panel_group(panels, [&](PanelGroup group) {
      multiply_streams<kVnni, kType>(matrix, group, input.strips, out);
    });
  }
  for (size_t panel = panels.begin; panel < panels.end; ++panel) {
    for (size_t first = 0; first < input.tokens; first += kTokensAtOnce) {
      multiply_panel<kVnni, kType>(matrix, panel, input, first, out);
    }
  }
}

}  // namespace

template <Vnni kVnni>
void Products<kVnni>::multiply(const Matrix& matrix, Range panels, const Activations& input,
                               float* out) {
  visit_weight_type(matrix.type, [&](auto type) {
    if constexpr (type.value != WeightType::kF16) {
      multiply_as<kVnni, type.value>(matrix, panels, input, out);
    }
  });
}

template void Products<Vnni::kNone>::multiply(const Matrix&, Range, const Activations&, float*);
template void Products<Vnni::kAvx>::multiply(const Matrix&, Range, const Activations&, float*);
template void Products<Vnni::kAvx512>::multiply(const Matrix&, Range, const Activations&, float*);

}  // namespace thimble::core::avx2
