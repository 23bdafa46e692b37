// Seeded widths and tables for banded tiles. It depends on the core alone.
#pragma once

#include <numeric>
#include <vector>

#include "codecs/kv_tile.hpp"
#include "tools/selftest/normal.hpp"

namespace thimble::tools {

inline core::TileBands random_bands(uint32_t head_size, core::Random& random) {
  core::TileBands bands;
  for (core::BandWidths* side : {&bands.key, &bands.value}) {
    for (size_t band = 0; band < head_size / core::kBandChannels; ++band) {
      side->widen(band, 1 + static_cast<unsigned>(random.next() % core::kWidestBand));
    }
  }
  return bands;
}

// For one side of a layer whose channels have a spread of about 1.
struct SeededBandTables {
  SeededBandTables(uint32_t kv_heads, uint32_t head_size, core::Random& random)
      : gain(size_t{kv_heads} * head_size),
        harm(gain.size() / core::kBandChannels),
        order(gain.size()) {
    for (float& value : gain) {
      const auto size = static_cast<float>(0.7 + 0.6 * random.uniform()) * core::kBandUnit;
      value = random.next() % 2 == 0 ? size : -size;
    }
    for (float& value : harm) value = static_cast<float>(1U << random.next() % 10);
    for (size_t first = 0; first < order.size(); first += head_size) {
      const auto head = std::span(order).subspan(first, head_size);
      std::iota(head.begin(), head.end(), uint8_t{0});
      for (size_t i = head.size(); i > 1; --i) {
        std::swap(head[i - 1], head[static_cast<size_t>(random.next() % i)]);
      }
    }
  }

  std::vector<float> gain, harm;
  std::vector<uint8_t> order;
};

}  // namespace thimble::tools
