// Holds the board's backend to the scalar one, bit for bit, over every weight type and tile format.
// It prints each case that differs, and then the counts.
#include "tests/devices/on_board/cases.hpp"

namespace thimble::core::on_board {
namespace {

constexpr std::array<uint8_t, 7> kAllWidths = {2, 3, 4, 5, 6, 8, kF16Bits};
// The last is too wide for bands.
constexpr std::array<uint32_t, 8> kHeadSizes = {16, 32, 48, 64, 96, 128, 256, 512};
constexpr uint32_t kFills = kSpoiltFill + 1;

// Which NaN a processor makes is its own affair.
bool is_same(float a, float b) {
  return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

class Comparison {
 public:
  void products() {
    for (const WeightType type : kWeightTypes) {
      for (const uint32_t tokens : {1U, 2U, 3U, 5U, 16U, 17U, 33U}) {
        for (uint32_t fill = 0; fill < kFills; ++fill) product(type, tokens, fill);
      }
    }
  }

  void plain_tiles() {
    for (const uint8_t key : kAllWidths) {
      for (uint32_t fill = 0; fill < kFills; ++fill) {
        const uint8_t value = kAllWidths[below(kAllWidths.size(), random_)];
        const uint32_t size = kHeadSizes[(key + fill) % kHeadSizes.size()];
        for (const uint32_t queries : one_and_more()) {
          attention({size, {key, value}}, queries, fill);
          attention({64, {key, key}}, queries, fill);
        }
      }
    }
  }

  void banded_tiles() {
    for (unsigned width = 1; width <= kWidestBand; ++width) {
      for (uint32_t fill = 0; fill < kFills; ++fill) {
        TileFormat format{kHeadSizes[(width + fill) % (kHeadSizes.size() - 1)], kBandedWidths};
        for (size_t band = 0; band < format.band_count(); ++band) {
          format.bands.key.widen(band, band == 0 ? width : 1 + below(kWidestBand, random_));
          format.bands.value.widen(band, band == 0 ? width : 1 + below(kWidestBand, random_));
        }
        for (const uint32_t queries : one_and_more()) {
          attention(format, queries, fill);
        }
      }
    }
  }

  [[nodiscard]] bool report() const {
    print("%s: %zu cases, %zu differ\n", backend_.name, cases_, differing_);
    return differing_ == 0;
  }

 private:
  // Queries take one way through the kernels alone, and another in company.
  std::array<uint32_t, 2> one_and_more() { return {1, 2 + below(kMaxQueries - 1, random_)}; }

  // Whether compute(backend, out) writes the same `count` floats on both backends, and no more.
  template <typename Compute>
  bool agree(size_t count, Compute compute) {
    const size_t watched = count + kSlabLanes;
    std::fill_n(expected_.begin(), watched, -1.0F);
    std::fill_n(found_.begin(), watched, -1.0F);
    compute(scalar::kBackend, expected_.data());
    compute(backend_, found_.data());
    const bool same =
        std::equal(found_.begin(), found_.begin() + watched, expected_.begin(), is_same);
    ++cases_;
    differing_ += same ? 0 : 1;
    return same;
  }

  void product(WeightType type, uint32_t tokens, uint32_t fill) {
    const Matrix shape{nullptr, type, 1 + below(40, random_), kStripSize * (1 + below(3, random_))};
    product_.seed(shape, tokens, fill, random_);
    const uint32_t cut = below(shape.panels() + 1, random_);
    const auto compute = [&](const Backend& backend, float* out) {
      product_.multiply(backend, {cut, shape.panels()}, out);
      product_.multiply(backend, {0, cut}, out);
    };
    if (agree(tokens * shape.rows, compute)) return;
    print("weight type %zu, %zu tokens, fill %zu\n", static_cast<size_t>(type), size_t{tokens},
          size_t{fill});
  }

  void attention(const TileFormat& format, uint32_t queries, uint32_t fill) {
    constexpr std::array<uint32_t, 8> kVisible = {1, 17, 31, 32, 33, 40, 70, 253};
    const uint32_t visible = kVisible[below(kVisible.size(), random_)];
    const uint32_t hidden = below(2, random_) * below(std::min<uint32_t>(visible, 64), random_);
    attention_.seed(format, queries, {hidden, visible}, fill, random_);
    const auto compute = [&](const Backend& backend, float* out) {
      attention_.attend(backend, out);
    };
    if (agree(queries * (format.head_size + sizeof(Partial) / sizeof(float)), compute)) return;
    print("keys of %zu bits, values of %zu, %zu queries, fill %zu\n", size_t{format.widths.key},
          size_t{format.widths.value}, size_t{queries}, size_t{fill});
  }

  // A board has only its own backend, which it also gives to a caller who asks for this one.
  const Backend& backend_ = *find_backend("scalar");
  Random random_{1};
  ProductCase product_;
  AttentionCase attention_;
  std::array<float, (kMaxQueries + 1) * AttentionCase::kMostChannels> expected_, found_;
  size_t cases_ = 0;
  size_t differing_ = 0;
};

Comparison comparison;

}  // namespace
}  // namespace thimble::core::on_board

int main() {
  using thimble::core::on_board::comparison;
  comparison.products();
  comparison.plain_tiles();
  comparison.banded_tiles();
  return comparison.report() ? 0 : 1;
}
