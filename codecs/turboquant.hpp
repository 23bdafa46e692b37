// TurboQuant (arXiv 2504.19874) for vectors of 64, 128, 256 or 512 floats. Header-only and
// heap-free.
//
//   const auto rotation = Rotation::make(64, seed);
//   const Codebook* book = codebook(4);
//   const float scale = encode(*rotation, *book, Scale::kUnbiased, vector, codes);
//   decode(*rotation, *book, codes, scale, restored);
//
// A seeded rotation makes every coordinate close to Gaussian; each is then replaced by the nearest
// level of a fixed table. Levels are small integers, so that a byte shuffle decodes them and dot
// products are exact. Rejected: Lloyd-Max levels at 8 bits, which do not survive rounding to int8,
// and the QJL residual in the cache, which loses to the unbiased scale at equal bits.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <optional>
#include <span>

#include "codecs/numeric.hpp"

namespace thimble::turboquant {

inline constexpr size_t kMaxSize = 512;
inline constexpr std::array<unsigned, 6> kWidths = {2, 3, 4, 5, 6, 8};

// A vector may have any such size.
constexpr bool is_vector_size(size_t size) {
  return size > 0 && size <= kMaxSize && size % 16 == 0;
}

// The sizes that a backend's own kernel rotates.
constexpr bool is_supported_size(size_t size) {
  return size == 64 || size == 128 || size == 256 || size == 512;
}

// Two rounds of random signs, each followed by a Walsh-Hadamard transform. One round would leave a
// vector with k large channels only 2^k distinct values, which is far from Gaussian.
//
// A size that is no power of two is transformed in groups, of the largest that divides it. Between
// the rounds the channels are dealt out again, so that every group gets its share of every other.
class Rotation {
 public:
  static constexpr size_t kRounds = 2;

  static constexpr std::optional<Rotation> make(size_t size, uint64_t seed) {
    if (!is_vector_size(size)) return std::nullopt;
    Rotation rotation;
    rotation.size_ = static_cast<uint32_t>(size);
    core::Random random(seed);
    for (auto& round : rotation.signs_) {
      for (size_t i = 0; i < size; ++i) round[i] = (random.next() >> 63U) != 0 ? -1 : 1;
    }
    return rotation;
  }

  [[nodiscard]] constexpr size_t size() const { return size_; }
  [[nodiscard]] std::span<const int8_t> signs(size_t round) const {
    return std::span(signs_[round]).first(size_);
  }

  void apply(std::span<float> x) const {
    for (size_t round = 0; round < kRounds; ++round) {
      if (round > 0) transpose(size_ / group(), x);
      flip(round, x);
      hadamard(x);
    }
    normalise(x);
  }

  void invert(std::span<float> x) const {
    for (size_t round = kRounds; round-- > 0;) {
      hadamard(x);
      flip(round, x);
      if (round > 0) transpose(group(), x);
    }
    normalise(x);
  }

 private:
  void flip(size_t round, std::span<float> x) const {
    for (size_t i = 0; i < size_; ++i) x[i] *= static_cast<float>(signs_[round][i]);
  }

  // The largest power of two that divides the size.
  [[nodiscard]] size_t group() const { return std::gcd(size_, kMaxSize); }

  void hadamard(std::span<float> x) const { core::hadamard_groups(x.first(size_), group()); }

  // Takes `x` as a matrix with this many rows.
  void transpose(size_t rows, std::span<float> x) const {
    if (group() == size_) return;
    std::array<float, kMaxSize> before;
    std::copy_n(x.begin(), size_, before.begin());
    const size_t columns = size_ / rows;
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < columns; ++i) x[i * rows + row] = before[row * columns + i];
    }
  }

  // Each transform lengthens the vector by sqrt(group), so two are undone exactly.
  void normalise(std::span<float> x) const {
    const float factor = 1.0F / static_cast<float>(group());
    for (size_t i = 0; i < size_; ++i) x[i] = core::flush_tiny(x[i] * factor);
  }

  uint32_t size_ = 0;
  std::array<std::array<int8_t, kMaxSize>, kRounds> signs_{};
};

// Below 8 bits a code is a sign (its top bit) and the index of a magnitude. At 8 it is an int8.
struct Codebook {
  unsigned bits = 0;
  float unit = 0;            // levels per standard deviation
  float gaussian_error = 0;  // relative squared error on Gaussian coordinates
  std::array<uint8_t, 32> magnitudes{};
  // Twice the point at which each magnitude becomes nearer than the one before: an integer.
  std::array<uint8_t, 32> midpoints{};

  [[nodiscard]] constexpr unsigned sign_bit() const { return (1U << bits) / 2; }
  [[nodiscard]] constexpr int largest() const {
    return bits == 8 ? 127 : magnitudes[sign_bit() - 1];
  }
  // The index of the magnitude nearest to m, given floor(2m).
  [[nodiscard]] constexpr unsigned nearest(unsigned twice) const {
    unsigned index = 0;
    for (unsigned step = sign_bit() / 2; step > 0; step /= 2) {
      index |= twice >= midpoints[index | step] ? step : 0;
    }
    return index;
  }
  [[nodiscard]] constexpr int level(unsigned code) const {
    if (bits == 8) return static_cast<int8_t>(code);
    const int magnitude = magnitudes[code & (sign_bit() - 1)];
    return (code & sign_bit()) != 0 ? -magnitude : magnitude;
  }
};

constexpr Codebook make_codebook(unsigned bits, float unit, float gaussian_error,
                                 std::initializer_list<uint8_t> magnitudes) {
  Codebook book{bits, unit, gaussian_error};
  std::copy(magnitudes.begin(), magnitudes.end(), book.magnitudes.begin());
  for (size_t i = 1; i < magnitudes.size(); ++i) {
    book.midpoints[i] = static_cast<uint8_t>(book.magnitudes[i - 1] + book.magnitudes[i]);
  }
  return book;
}

namespace detail {

// The Lloyd-Max levels of a unit Gaussian times `unit`, rounded; `unit` is the one that loses the
// least with levels up to 63 (127 from 5 bits). The tests derive them again.
inline constexpr std::array<Codebook, kWidths.size()> kCodebooks = {
    make_codebook(2, 13.25F, 0.11748F, {6, 20}),
    make_codebook(3, 28.875F, 0.03456F, {7, 22, 39, 62}),
    make_codebook(4, 22.3125F, 0.009522F, {3, 9, 15, 21, 28, 36, 46, 61}),
    make_codebook(5, 29.5625F, 0.002521F,
                  {2, 6, 10, 14, 18, 22, 26, 31, 36, 41, 47, 53, 60, 69, 80, 96}),
    make_codebook(6, 28.75F, 0.000663F,
                  {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 32,
                   34, 37, 39, 42, 45, 48, 51, 54, 58, 62, 66, 71, 77, 84, 93, 108}),
    make_codebook(8, 0.0F, 0.00004F, {}),
};

}  // namespace detail

// Null if there is no such width.
constexpr const Codebook* codebook(unsigned bits) {
  for (const Codebook& book : detail::kCodebooks) {
    if (book.bits == bits) return &book;
  }
  return nullptr;
}

// How the levels c are scaled to stand for the vector y.
enum class Scale : uint8_t {
  kLeastSquares,  // <y,c>/|c|^2: the least error in the vector, but it shrinks dot products
  kNorm,          // |y|/|c|
  kUnbiased,      // |y|^2/<y,c>: dot products are right on average. The KV cache uses this one
};

// A short vector is not exactly Gaussian, so it is tried at these sizes and the codes at the
// smallest angle to it are kept; of equals, the first.
inline constexpr std::array<float, 5> kStretches = {1.0F, 0.92F, 1.08F, 0.85F, 1.16F};

// The sums that judge a set of levels c against y.
struct Fit {
  float y_dot_c = 0;
  float c_dot_c = 1;

  [[nodiscard]] float merit() const { return y_dot_c / std::sqrt(c_dot_c); }
  [[nodiscard]] float scale(Scale kind, float y_dot_y) const {
    if (kind == Scale::kLeastSquares) return y_dot_c / c_dot_c;
    return kind == Scale::kNorm ? std::sqrt(y_dot_y / c_dot_c) : y_dot_y / y_dot_c;
  }
};

// What takes |y| to the argument of `nearest`, at a stretch of 1.
inline float lookup_gain(const Codebook& book, float y_dot_y, size_t size) {
  return 2 * book.unit / std::sqrt(y_dot_y / static_cast<float>(size));
}

namespace detail {

template <typename ToCode>
Fit assign(const Codebook& book, std::span<const float> y, std::span<uint8_t> codes,
           ToCode to_code) {
  core::Lanes y_dot_c{};
  int32_t c_dot_c = 0;
  for (size_t i = 0; i < y.size(); ++i) {
    codes[i] = static_cast<uint8_t>(to_code(y[i]));
    const int level = book.level(codes[i]);
    y_dot_c[i % core::kLanes] += y[i] * static_cast<float>(level);
    c_dot_c += level * level;
  }
  return {core::sum_lanes(y_dot_c), static_cast<float>(c_dot_c)};
}

}  // namespace detail

// Codes, one to a byte, for an already rotated vector; y ~ scale * level(code). Returns the scale,
// which is 0 for a negligible vector and not finite if |y|^2 is not.
inline float quantize(const Codebook& book, Scale kind, std::span<const float> y,
                      std::span<uint8_t> codes) {
  const float y_dot_y = core::dot(y, y);
  if (!core::is_finite(y_dot_y) || y_dot_y < core::kTiny) {
    std::fill_n(codes.begin(), y.size(), uint8_t{0});
    return core::flush_tiny(y_dot_y);
  }
  if (book.bits == 8) {
    const float gain = 127.0F / core::max_abs(y);
    const auto to_code = [&](float value) { return core::round_to_int(value * gain); };
    return detail::assign(book, y, codes, to_code).scale(kind, y_dot_y);
  }
  Fit best;
  std::array<uint8_t, kMaxSize> trial{};
  for (const float stretch : kStretches) {
    const float gain = lookup_gain(book, y_dot_y, y.size()) * stretch;
    const Fit fit = detail::assign(book, y, trial, [&](float value) {
      const auto twice = static_cast<unsigned>(std::fabs(value) * gain);
      return book.nearest(twice) | (value < 0 ? book.sign_bit() : 0U);
    });
    if (fit.merit() > best.merit()) {
      best = fit;
      std::copy_n(trial.begin(), y.size(), codes.begin());
    }
  }
  return best.scale(kind, y_dot_y);
}

// In these four functions every span has rotation.size() elements.
inline float encode(const Rotation& rotation, const Codebook& book, Scale kind,
                    std::span<const float> x, std::span<uint8_t> codes) {
  std::array<float, kMaxSize> buffer{};
  const auto y = std::span(buffer).first(rotation.size());
  std::copy(x.begin(), x.end(), y.begin());
  rotation.apply(y);
  return quantize(book, kind, y, codes);
}

inline void decode(const Rotation& rotation, const Codebook& book, std::span<const uint8_t> codes,
                   float scale, std::span<float> x) {
  for (size_t i = 0; i < x.size(); ++i) x[i] = scale * static_cast<float>(book.level(codes[i]));
  rotation.invert(x);
}

// The paper's inner-product variant: `book`'s codes, and above them one more bit, the sign of the
// residual under a second, independent rotation. `book` must be narrower than 8 bits.
struct QjlScales {
  float codes;
  float sketch;
};

inline QjlScales encode_qjl(const Rotation& rotation, const Rotation& sketch, const Codebook& book,
                            std::span<const float> x, std::span<uint8_t> codes) {
  const float scale = encode(rotation, book, Scale::kLeastSquares, x, codes);
  std::array<float, kMaxSize> buffer{};
  const auto residual = std::span(buffer).first(x.size());
  decode(rotation, book, codes, scale, residual);
  for (size_t i = 0; i < x.size(); ++i) residual[i] = x[i] - residual[i];
  sketch.apply(residual);
  for (size_t i = 0; i < x.size(); ++i) {
    if (residual[i] < 0) codes[i] = static_cast<uint8_t>(codes[i] | 1U << book.bits);
  }
  // A coordinate of a random unit vector has mean magnitude sqrt(2 / (pi (size - 1/2))).
  const auto size = static_cast<float>(x.size());
  return {scale, std::sqrt(core::dot(residual, residual) * 1.5707963F * (size - 0.5F)) / size};
}

inline void decode_qjl(const Rotation& rotation, const Rotation& sketch, const Codebook& book,
                       std::span<const uint8_t> codes, QjlScales scales, std::span<float> x) {
  decode(rotation, book, codes, scales.codes, x);
  std::array<float, kMaxSize> buffer{};
  const auto residual = std::span(buffer).first(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    residual[i] = (codes[i] >> book.bits) != 0 ? -scales.sketch : scales.sketch;
  }
  sketch.invert(residual);
  for (size_t i = 0; i < x.size(); ++i) x[i] += residual[i];
}

}  // namespace thimble::turboquant
