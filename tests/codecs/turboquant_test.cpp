#include "codecs/turboquant.hpp"

#include <doctest/doctest.h>

#include <functional>
#include <map>
#include <numbers>

#include "tests/support/models.hpp"

namespace thimble::turboquant {
namespace {

using core::Random;
using testing::below;
using testing::normals;
using Floats = std::vector<float>;

Rotation rotation_of(size_t size, uint64_t seed) {
  return Rotation::make(size, seed).value_or(Rotation());
}

double density(double x) { return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi); }
double tail(double x) { return std::erfc(x / std::numbers::sqrt2) / 2; }

// The cell of the i-th positive level: its probability, and the integral of x over it.
std::pair<double, double> cell(const std::vector<double>& levels, size_t i) {
  const double low = i == 0 ? 0 : (levels[i - 1] + levels[i]) / 2;
  const double high = i + 1 == levels.size() ? 30 : (levels[i] + levels[i + 1]) / 2;
  return {tail(low) - tail(high), density(low) - density(high)};
}

double gaussian_error(const std::vector<double>& levels) {
  double error = 1;
  for (size_t i = 0; i < levels.size(); ++i) {
    const auto [probability, moment] = cell(levels, i);
    error += 2 * levels[i] * (levels[i] * probability - 2 * moment);
  }
  return error;
}

std::vector<double> lloyd_max(unsigned bits) {
  std::vector<double> levels(1U << (bits - 1));
  for (size_t i = 0; i < levels.size(); ++i) {
    levels[i] = 3 * (static_cast<double>(i) + 0.5) / static_cast<double>(levels.size());
  }
  for (int round = 0; round < 6000; ++round) {
    for (size_t i = 0; i < levels.size(); ++i)
      levels[i] = cell(levels, i).second / cell(levels, i).first;
  }
  return levels;
}

Floats round_trip(const Rotation& rotation, unsigned bits, Scale kind, const Floats& x) {
  std::vector<uint8_t> codes(x.size());
  Floats restored(x.size());
  const float scale = encode(rotation, *codebook(bits), kind, x, codes);
  decode(rotation, *codebook(bits), codes, scale, restored);
  return restored;
}

double relative_error(const Floats& x, Floats restored) {
  for (size_t i = 0; i < x.size(); ++i) restored[i] -= x[i];
  return static_cast<double>(core::dot(restored, restored) / core::dot(x, x));
}

// The mean over vectors, under one rotation.
double mean_error(size_t size, unsigned bits, const std::function<Floats(Random&)>& make) {
  Random random(size + bits);
  const Rotation rotation = rotation_of(size, 7);
  double sum = 0;
  for (int i = 0; i < 200; ++i) {
    const Floats x = make(random);
    sum += relative_error(x, round_trip(rotation, bits, Scale::kLeastSquares, x));
  }
  return sum / 200;
}

// The least error of any scalar quantizer on a Gaussian.
constexpr std::array<double, 6> kOptimum = {0, 0, 0.1175, 0.0345, 0.0095, 0.0025};

}  // namespace

TEST_CASE("the levels are the Lloyd-Max levels, rounded, and have the stated error") {
  for (const unsigned bits : {2U, 3U, 4U, 5U, 6U}) {
    CAPTURE(bits);
    const Codebook& book = *codebook(bits);
    const std::vector<double> exact = lloyd_max(bits);
    std::vector<double> rounded;
    for (size_t i = 0; i < exact.size(); ++i) {
      CHECK(book.magnitudes[i] == std::lround(exact[i] * static_cast<double>(book.unit)));
      rounded.push_back(book.magnitudes[i] / static_cast<double>(book.unit));
    }
    CHECK(gaussian_error(rounded) / static_cast<double>(book.gaussian_error) ==
          doctest::Approx(1).epsilon(0.001));
    CHECK(gaussian_error(rounded) < 1.03 * gaussian_error(exact));
  }
}

TEST_CASE("the rotation keeps lengths, can be undone, and depends on its seed") {
  Random random(1);
  for (const size_t size : {64U, 128U, 256U, 32U, 48U, 96U, 240U}) {
    const Floats x = normals(size, random);
    Floats y = x;
    Floats other = x;
    rotation_of(size, 1).apply(y);
    rotation_of(size, 2).apply(other);
    CHECK(static_cast<double>(core::dot(y, y)) ==
          doctest::Approx(static_cast<double>(core::dot(x, x))));
    CHECK(relative_error(y, other) > 1);
    rotation_of(size, 1).invert(y);
    CHECK(relative_error(x, y) < 1e-12);
  }
  CHECK_FALSE(Rotation::make(100, 1));
  CHECK(codebook(7) == nullptr);
}

TEST_CASE("the error is within 5% of the Gaussian optimum, and 25% on sparse and outlier vectors") {
  for (const size_t size : {64U, 128U, 256U}) {
    const auto spiked = [size](int spikes, float floor) {
      return [=](Random& random) {
        Floats x = normals(size, random, floor);
        for (int i = 0; i < spikes; ++i)
          x[below(size, random)] += random.next() % 2 == 0 ? 30.0F : -31.0F;
        return x;
      };
    };
    for (const unsigned bits : {2U, 3U, 4U, 5U}) {
      CAPTURE(size);
      CAPTURE(bits);
      CHECK(mean_error(size, bits, spiked(0, 1)) <= 1.05 * kOptimum[bits]);
      for (const int spikes : {1, 2, 3, 8}) {
        CHECK(mean_error(size, bits, spiked(spikes, 0)) <= 1.25 * kOptimum[bits]);
        CHECK(mean_error(size, bits, spiked(spikes, 1)) <= 1.25 * kOptimum[bits]);
      }
    }
    CHECK(mean_error(size, 6, spiked(0, 1)) < 0.00066);
    CHECK(mean_error(size, 8, spiked(0, 1)) < 0.00006);
  }
}

TEST_CASE("a zero vector has the scale 0, and one that is not finite has no finite scale") {
  std::vector<uint8_t> codes(64);
  for (const unsigned bits : kWidths) {
    Floats x(64);
    CHECK(encode(rotation_of(64, 1), *codebook(bits), Scale::kUnbiased, x, codes) == 0);
    for (const float bad : {std::nanf(""), 1e30F}) {
      x[5] = bad;
      CHECK_FALSE(
          core::is_finite(encode(rotation_of(64, 1), *codebook(bits), Scale::kUnbiased, x, codes)));
    }
  }
}

TEST_CASE("the norm scale keeps a vector's length") {
  Random random(3);
  const Floats x = normals(64, random);
  const Floats restored = round_trip(rotation_of(64, 1), 2, Scale::kNorm, x);
  CHECK(std::fabs(core::dot(restored, restored) / core::dot(x, x) - 1) < 1e-5F);
}

TEST_CASE("QJL and the unbiased scale have no bias, and at equal bits the scale has less error") {
  constexpr size_t kSize = 128;
  constexpr int kRotations = 600;
  Random random(4);
  const Floats x = normals(kSize, random);
  for (const unsigned bits : {3U, 4U}) {
    struct Tally {
      Floats mean = Floats(kSize);
      double error = 0;
    };
    std::map<std::string, Tally> tallies;
    for (int i = 0; i < kRotations; ++i) {
      const Rotation rotation = rotation_of(kSize, random.next());
      const Rotation sketch = rotation_of(kSize, random.next());
      std::vector<uint8_t> codes(kSize);
      Floats qjl(kSize);
      const QjlScales scales = encode_qjl(rotation, sketch, *codebook(bits - 1), x, codes);
      decode_qjl(rotation, sketch, *codebook(bits - 1), codes, scales, qjl);
      REQUIRE(std::ranges::max(codes) < 1U << bits);
      for (const auto& [name, restored] : std::map<std::string, Floats>{
               {"qjl", qjl},
               {"unbiased", round_trip(rotation, bits, Scale::kUnbiased, x)},
               {"least squares", round_trip(rotation, bits, Scale::kLeastSquares, x)}}) {
        for (size_t c = 0; c < kSize; ++c) tallies[name].mean[c] += restored[c] / kRotations;
        tallies[name].error += relative_error(x, restored) / kRotations;
      }
    }
    // The mean of unbiased estimates is off by only their own error over their number.
    const auto excess = [&](const char* name) {
      return relative_error(x, tallies[name].mean) / (tallies[name].error / kRotations);
    };
    CHECK(excess("qjl") < 1.5);
    CHECK(excess("unbiased") < 1.5);
    CHECK(excess("least squares") > 4);
    // For a random query, the error of a dot product is in proportion to that of the vector.
    MESSAGE(bits << " bits: QJL " << tallies["qjl"].error << ", unbiased scale "
                 << tallies["unbiased"].error);
    CHECK(tallies["unbiased"].error < 0.6 * tallies["qjl"].error);
  }
}

}  // namespace thimble::turboquant
