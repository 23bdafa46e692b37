// What differs from one instruction set to the next: conversions, subnormals, overruns where there
// is no address sanitizer, and the choice of backend.
#include <doctest/doctest.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/scalar/scalar.hpp"
#include "codecs/half.hpp"
#include "tests/support/seeded.hpp"

namespace thimble::core {
namespace {

using namespace testing;  // NOLINT(google-build-using-namespace)

// Random bytes that end where an unreadable page begins.
class Guarded {
 public:
  Guarded(size_t size, Random& random)
      : page_(static_cast<size_t>(sysconf(_SC_PAGESIZE))), usable_(round_up(size, page_)) {
    void* pages =
        mmap(nullptr, usable_ + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(pages != MAP_FAILED);
    base_ = static_cast<std::byte*>(pages);
    REQUIRE(mprotect(base_ + usable_, page_, PROT_NONE) == 0);
    data_ = base_ + usable_ - size;
    // Small enough to be finite in any float format.
    for (size_t i = 0; i < size; ++i) data_[i] = static_cast<std::byte>(0x38 + below(6, random));
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(base_, usable_ + page_); }

  template <typename T = std::byte>
  [[nodiscard]] T* get() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  size_t page_, usable_;
  std::byte *base_, *data_;
};

}  // namespace

TEST_CASE("every half is converted exactly: subnormal, infinite and NaN too") {
  // Each row has one weight, in its first column.
  const Matrix shape{nullptr, WeightType::kF16, 1U << 16U, kStripSize};
  std::vector<std::byte> data(static_cast<size_t>(shape.bytes()));
  for (size_t row = 0; row < shape.rows; ++row) {
    store(&data[row / kPanelRows * shape.panel_bytes() + row % kPanelRows * 2],
          static_cast<uint16_t>(row));
  }
  const std::array<float, kStripSize> input = {1};
  for (const char* name : runnable_backends()) {
    std::vector<float> out(shape.rows);
    find_backend(name)->multiply({data.data(), shape.type, shape.rows, shape.columns},
                                 {0, shape.panels()}, {input.data(), nullptr, 1}, out.data());
    size_t wrong = 0;
    for (size_t row = 0; row < shape.rows; ++row) {
      const float expected = from_f16(static_cast<uint16_t>(row));
      wrong += (std::isnan(expected) ? std::isnan(out[row]) : out[row] == expected) ? 0U : 1U;
    }
    INFO(std::string(name));
    CHECK(wrong == 0);
  }
}

TEST_CASE("ties round to even, and a strip that is not finite has such a scale") {
  std::array<float, kStripSize> values{127};
  for (size_t i = 1; i < values.size(); ++i) values[i] = static_cast<float>(i) - 16.5F;
  for (const char* name : runnable_backends()) {
    INFO(std::string(name));
    ActivationStrip strip{};
    find_backend(name)->quantize(values, &strip);
    for (size_t i = 1; i < values.size(); ++i) {
      CHECK(strip.codes[i] == static_cast<int>(i / 2 * 2) - 16);
    }
    for (size_t i = 0; i < values.size(); ++i) {
      auto spoilt = values;
      spoilt[i] = i % 3 == 0 ? -HUGE_VALF : std::nanf("");
      find_backend(name)->quantize(spoilt, &strip);
      CHECK_FALSE(is_finite(strip.scale));
    }
  }
}

TEST_CASE("a product stays inside buffers that end at a guard page") {
  Random random(1);
  for (const WeightType type : kWeightTypes) {
    for (const uint32_t tokens : {1U, 3U}) {
      Matrix matrix{nullptr, type, 21, 2 * kStripSize};
      const size_t inputs = size_t{tokens} * matrix.columns;
      const size_t outputs = size_t{tokens} * matrix.rows;
      const Guarded weights(static_cast<size_t>(matrix.bytes()), random);
      const Guarded values(inputs * sizeof(float), random);
      matrix.data = weights.get();
      const auto multiply = [&](const Backend& backend) {
        const Guarded strips(inputs / kStripSize * sizeof(ActivationStrip), random);
        const Guarded out(outputs * sizeof(float), random);
        backend.quantize({values.get<float>(), inputs}, strips.get<ActivationStrip>());
        backend.multiply(matrix, {0, matrix.panels()},
                         {values.get<float>(), strips.get<ActivationStrip>(), tokens},
                         out.get<float>());
        return std::vector(out.get<float>(), out.get<float>() + outputs);
      };
      for (const char* name : runnable_backends()) {
        CHECK(same_bits(multiply(*find_backend(name)), multiply(scalar::kBackend)));
      }
    }
  }
}

TEST_CASE("attention stays inside buffers that end at a guard page") {
  constexpr uint32_t kSize = 64;
  Random random(2);
  static AttendScratch scratch;
  for (const uint8_t bits : std::array<uint8_t, 7>{2, 3, 4, 5, 6, 8, kF16Bits}) {
    const TileFormat format{kSize, {bits, bits}};
    const Guarded tile(format.bytes(), random);
    const Guarded floats(kSize * sizeof(float), random);
    const Guarded codes(kSize, random);
    Query query{.values = floats.get<float>(),
                .codes = codes.get<int8_t>(),
                .scale = 1e-3F,
                .centre = floats.get<float>(),
                .visible = kTileTokens};
    for (size_t i = 0; i < kSize; ++i) query.code_sum += query.codes[i];
    const auto attend = [&](const Backend& backend) {
      const Guarded sums(kSize * sizeof(float), random);
      Partial partial{};
      backend.attend({format, 0, {tile.get()}, floats.get<float>()}, {&query, 1}, scratch, &partial,
                     sums.get<float>());
      return std::vector(sums.get<float>(), sums.get<float>() + kSize);
    };
    for (const char* name : runnable_backends()) {
      CHECK(same_bits(attend(*find_backend(name)), attend(scalar::kBackend)));
    }
  }
}

// Without this, a probe that found nothing would leave the other tests comparing scalar to itself.
TEST_CASE("the backends that run are those that THIMBLE_TEST_BACKENDS lists" *
          doctest::skip(std::getenv("THIMBLE_TEST_BACKENDS") == nullptr)) {
  std::string names;
  for (const char* name : runnable_backends())
    names += (names.empty() ? "" : " ") + std::string(name);
  CHECK(names == std::getenv("THIMBLE_TEST_BACKENDS"));
}

}  // namespace thimble::core
