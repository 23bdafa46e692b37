#include "codecs/bands.hpp"

#include <doctest/doctest.h>

#include "tests/support/seeded.hpp"

namespace thimble::core {
namespace {

std::vector<float> decoded(const BandedRow& row, BandWidths widths, size_t size = 64) {
  std::vector<float> values(size);
  for (size_t i = 0; i < values.size(); ++i) {
    const int level = band_book(widths.of(i / kBandChannels)).level(row.codes[i]);
    values[i] = static_cast<float>(level) * from_scale_byte(row.scale);
  }
  return values;
}

constexpr std::array<float, 4> kEqualHarm = {1, 1, 1, 1};

}  // namespace

TEST_CASE("each band width leaves the error on a Gaussian that allocation counts on") {
  Random random(1);
  for (const turboquant::Codebook& book : kBandBooks) {
    double error = 0;
    constexpr int kSamples = 200000;
    for (int i = 0; i < kSamples; ++i) {
      const float value = std::fabs(testing::normal(random)) * kBandUnit;
      const float level = book.magnitudes[book.nearest(static_cast<unsigned>(2 * value))];
      error += std::pow(static_cast<double>((value - level) / kBandUnit), 2) / kSamples;
    }
    CHECK(std::fabs(error / static_cast<double>(book.gaussian_error) - 1) < 0.06);
  }
}

TEST_CASE("a scale's byte is the nearest, and within 1% from a half to two") {
  for (unsigned byte = 0; byte < 256; ++byte) {
    CHECK(to_scale_byte(from_scale_byte(static_cast<uint8_t>(byte))) == byte);
  }
  for (int hundredths = 50; hundredths <= 200; ++hundredths) {
    const float scale = static_cast<float>(hundredths) / 100;
    CHECK(std::fabs(from_scale_byte(to_scale_byte(scale)) / scale - 1) < 0.01F);
  }
  CHECK(to_scale_byte(1e30F) == 255);
}

TEST_CASE("mixing bands twice gives the vector back, and once spreads a channel over its band") {
  std::vector<float> vector(64);
  vector[21] = 4;
  mix_bands(vector);
  for (size_t i = 0; i < vector.size(); ++i) CHECK(std::fabs(vector[i]) == (i / 16 == 1 ? 1 : 0));
  mix_bands(vector);
  CHECK(vector[21] == 4);
  CHECK(dot(vector, vector) == 16);
}

TEST_CASE("a key's product with itself is kept, and a value's length") {
  Random random(2);
  for (int round = 0; round < 100; ++round) {
    const BandWidths widths = testing::random_bands(64, random).key;
    const std::vector<float> y = testing::normals(64, random, kBandUnit);
    BandedRow row{};
    BandEncoder(y).encode(widths, kEqualHarm, turboquant::Scale::kUnbiased, row);
    CHECK(std::fabs(dot(y, decoded(row, widths)) / dot(y, y) - 1) < 0.01F);
    BandEncoder(y).encode(widths, kEqualHarm, turboquant::Scale::kNorm, row);
    const std::vector<float> value = decoded(row, widths);
    CHECK(std::fabs(dot(value, value) / dot(y, y) - 1) < 0.02F);
  }
}

TEST_CASE("the band that matters most is not clipped when it has most of a vector's energy") {
  constexpr size_t kSize = 256;
  std::vector<float> harm(kSize / kBandChannels, 0.02F);
  harm.back() = 1;
  const BandWidths widths = BandWidths::all(harm.size(), kWidestBand);
  Random random(3);
  for (int round = 0; round < 100; ++round) {
    std::vector<float> y = testing::normals(kSize, random, kBandUnit);
    const auto last = std::span(y).last(kBandChannels);
    for (float& value : last) value *= 10;
    BandedRow row{};
    BandEncoder(y).encode(widths, harm, turboquant::Scale::kUnbiased, row);
    std::vector<float> errors = decoded(row, widths, kSize);
    for (size_t i = 0; i < kSize; ++i) errors[i] -= y[i];
    const auto last_errors = std::span(errors).last(kBandChannels);
    CHECK(dot(last_errors, last_errors) < 0.01F * dot(last, last));
  }
}

// The first position is often next to nothing, and most attention goes to it.
TEST_CASE(
    "a vector that is next to nothing decodes to zero, and one that is not finite is refused") {
  const BandWidths widest = BandWidths::all(4, kWidestBand);
  for (const float size : {0.0F, 1e-30F, 0.01F}) {
    const std::vector<float> y(64, size);
    BandedRow row{};
    BandEncoder(y).encode(widest, kEqualHarm, turboquant::Scale::kUnbiased, row);
    CHECK(max_abs(decoded(row, widest)) == 0);
    BandEncoder(y).encode_widest(row);
    CHECK(max_abs(decoded(row, widest)) == 0);
  }
  for (const float bad : {std::nanf(""), 1e30F}) {
    CHECK_FALSE(BandEncoder(std::vector<float>(64, bad)).is_finite());
  }
}

}  // namespace thimble::core
