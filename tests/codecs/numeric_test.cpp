#include "codecs/numeric.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "codecs/half.hpp"
#include "codecs/slab.hpp"

namespace thimble::core {

TEST_CASE("exp2 agrees with libm, is exact at 0, and is 0 far below") {
  double worst = 0;
  for (int i = -38900; i <= 38900; i += 7) {
    const float x = static_cast<float>(i) / 1000;
    worst = std::max(
        worst, std::fabs(static_cast<double>(exp2(x)) / std::exp2(static_cast<double>(x)) - 1));
  }
  CHECK(worst < 3e-7);
  CHECK(exp2(0) == 1);
  CHECK(exp2(-40) == 0);
  CHECK(exp2(-std::numeric_limits<float>::infinity()) == 0);
  CHECK(exp2(1e30F) == 0x1p39F);
}

TEST_CASE("cos_sin agrees with libm at the angles of a long context") {
  Random random(1);
  double worst = 0;
  for (int i = 0; i < 20000; ++i) {
    const double angle = (random.uniform() - 0.5) * (i % 2 == 0 ? 10 : 4e6);
    const CosSin ours = cos_sin(angle);
    worst = std::max({worst, std::fabs(static_cast<double>(ours.cos) - std::cos(angle)),
                      std::fabs(static_cast<double>(ours.sin) - std::sin(angle))});
  }
  CHECK(worst < 4e-8);
}

TEST_CASE("every half survives a round trip, and a midpoint goes to the even neighbour") {
  int wrong = 0;
  for (uint16_t half = 0; half < 0x7BFF; ++half) {
    const auto next = static_cast<uint16_t>(half + 1);
    const float middle = (from_f16(half) + from_f16(next)) / 2;
    const bool right = to_f16(from_f16(half)) == half &&
                       to_f16(-from_f16(half)) == (half | 0x8000U) &&
                       to_f16(middle) == (half % 2 == 0 ? half : next) &&
                       to_f16(std::nextafter(middle, 1e9F)) == next &&
                       to_f16(std::nextafter(middle, 0.0F)) == half;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(from_f16(0x0001) == 0x1p-24F);
  CHECK(from_f16(0x3C00) == 1);
  CHECK(from_f16(0x7BFF) == kLargestF16);
  CHECK(std::isinf(from_f16(to_f16(65520))));
  CHECK(from_bf16(to_bf16(1 + 0x1p-8F)) == 1);
  CHECK(from_bf16(to_bf16(1 + 0x3p-8F)) == 1 + 0x1p-6F);
}

TEST_CASE("max_abs does not lose a NaN") {
  CHECK(max_abs(std::array{1.0F, -3.0F, 2.0F}) == 3);
  CHECK(std::isnan(max_abs(std::array{1.0F, -std::nanf(""), 2.0F})));
}

TEST_CASE("every code of a slab has bits of its own") {
  Random random(2);
  for (const unsigned bits : {2U, 3U, 4U, 5U, 6U, 8U}) {
    std::vector<std::byte> slab(slab_bytes(bits), std::byte{0xA5});
    std::vector<unsigned> written;
    std::vector<unsigned> read;
    for (size_t i = 0; i < kSlabLanes * kSlabTerms; ++i) {
      written.push_back(static_cast<unsigned>(random.next() % (1U << bits)));
      write_code(slab.data(), bits, i / kSlabTerms, i % kSlabTerms, written.back());
    }
    read.reserve(written.size());
    for (size_t i = 0; i < written.size(); ++i)
      read.push_back(read_code(slab.data(), bits, i / kSlabTerms, i % kSlabTerms));
    CHECK(read == written);
  }
}

}  // namespace thimble::core
