// The reference backend: plain C++ that defines every result, for any processor.
#pragma once

#include "backends/backend.hpp"

namespace thimble::core::scalar {

void rotate_input(const float* gains, std::span<float> values);
void quantize(std::span<const float> values, ActivationStrip* strips);
void multiply(const Matrix& matrix, Range panels, const Activations& input, float* out);
void activate(Activation activation, std::span<float> gate, const float* up);
void convolve(const Convolution& convolution, std::span<float> channels);
void delta_rule(const DeltaToken& token, std::span<float> value);
void rotate(const turboquant::Rotation& rotation, bool inverse, std::span<float> vector);
void rotate_bands(const uint8_t* order, bool inverse, std::span<float> vector);
bool encode(const TileFormat& format, Side side, uint32_t row, std::span<const float> vector,
            std::byte* tile);
bool encode_bands(const BandedWrite& write, std::span<const float> vector);
void attend(const Segment& segment, std::span<const Query> queries, AttendScratch& scratch,
            Partial* partials, float* sums);

inline constexpr Backend kBackend = {
    "scalar",
    {rotate_input, quantize, multiply, activate, convolve, delta_rule, rotate, rotate_bands, encode,
     encode_bands, attend},
    false,
    true};

// The integers in a slab, as levels[term][lane], for kernels that use them many times.
using SlabLevels = std::array<std::array<int16_t, kSlabLanes>, kSlabTerms>;
using SlabSums = std::array<int32_t, kSlabLanes>;

// Halves are aligned. Saying so spares a call of memcpy where there is no unaligned access.
inline uint16_t load_half(const std::byte* from) {
  uint16_t half = 0;
  std::memcpy(&half, __builtin_assume_aligned(from, sizeof half), sizeof half);
  return half;
}

// As `sums = {}`, but with no call of memset, which in small C libraries goes a byte at a time.
template <typename Sum>
[[gnu::always_inline]] inline void clear(std::array<Sum, kSlabLanes>& sums) {
#pragma GCC unroll 16
  for (Sum& sum : sums) sum = 0;
}

template <typename ToLevel>
void unpack_slab(const std::byte* slab, unsigned bits, ToLevel to_level, SlabLevels& levels) {
  for (size_t quad = 0; quad < kSlabQuads; ++quad) {
    const PlaneField low = low_field(bits, quad);
    const PlaneField high = high_field(bits, quad);
    for (size_t i = 0; i < kLineBytes; ++i) {
      const unsigned code =
          ((std::to_integer<unsigned>(slab[low.offset + i]) >> low.shift) & low.mask) |
          ((std::to_integer<unsigned>(slab[high.offset + i]) >> high.shift) & high.mask)
              << low_plane_bits(bits);
      levels[quad * 4 + i % 4][i / 4] = static_cast<int16_t>(to_level(code));
    }
  }
}

// sums[lane] += the exact dot product of that lane with 32 bytes, or of some of their terms.
template <size_t kBegin = 0, size_t kEnd = kSlabTerms, typename Byte>
void add_products(const SlabLevels& levels, const Byte* factors, SlabSums& sums) {
  for (size_t term = kBegin; term < kEnd; ++term) {
    for (size_t lane = 0; lane < kSlabLanes; ++lane) {
      // It fits, and saying so lets a compiler use 16-bit vector multiplies.
      sums[lane] += static_cast<int16_t>(levels[term][lane] * factors[term]);
    }
  }
}

}  // namespace thimble::core::scalar
