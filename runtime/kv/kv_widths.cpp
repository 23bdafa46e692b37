#include "runtime/kv/kv_widths.hpp"

#include <algorithm>
#include <bit>
#include <optional>

namespace thimble::core {
namespace {

float codec_error(unsigned bits) {
  const turboquant::Codebook* book = turboquant::codebook(bits);
  return book == nullptr ? 0 : book->gaussian_error;
}

uint8_t next_width(uint8_t bits) { return static_cast<uint8_t>(bits == 6 ? 8 : bits + 1); }

// Spends `extra_bits` a value on the layers of one kind.
void widen(const Shape& shape, LayerKind kind, const Sensitivities& sensitivities,
           double extra_bits, LayerWidths& widths) {
  // A bit more on one side of a layer costs as much as that layer has KV heads.
  uint32_t kv_heads = 0;
  for (uint32_t i = 0; i < shape.owning_layers(); ++i) {
    if (shape.kinds[i] == kind) kv_heads += shape.sizes[i].kv_heads;
  }
  // The excess allows for a budget such as 3.3 not being a binary fraction.
  auto spare = static_cast<unsigned>((extra_bits * 2 + 1e-6 / shape.count(kind)) * kv_heads);
  const auto first_kv_heads = static_cast<float>(shape.first_of(kind).kv_heads);
  while (true) {
    uint8_t* best = nullptr;
    unsigned best_cost = 0;
    float best_gain = -1;
    for (uint32_t i = 0; i < 2 * shape.owning_layers(); ++i) {
      const uint32_t layer = i / 2;
      uint8_t& bits = i % 2 == 0 ? widths[layer].key : widths[layer].value;
      if (shape.kinds[layer] != kind || bits == 8) continue;
      const auto added = static_cast<unsigned>(next_width(bits) - bits);
      const unsigned cost = added * shape.sizes[layer].kv_heads;
      if (cost > spare) continue;
      // The floor keeps the widths even when a model has no sensitivities.
      const float harm_removed = std::max(sensitivities[layer][i % 2], kTiny) *
                                 (codec_error(bits) - codec_error(next_width(bits)));
      const float gain = harm_removed / (static_cast<float>(cost) / first_kv_heads);
      if (gain <= best_gain) continue;
      best = &bits;
      best_cost = cost;
      best_gain = gain;
    }
    if (best == nullptr) return;
    *best = next_width(*best);
    spare -= best_cost;
  }
}

std::span<const float> harm_of(const Layer& layer, Side side, uint32_t head) {
  const size_t bands = layer.shape.head_size / kBandChannels;
  return (side == Side::kKey ? layer.keys : layer.values).band_harm.subspan(head * bands, bands);
}

BandWidths band_widths(std::span<const float> harm, float price) {
  BandWidths widths;
  for (size_t band = 0; band < harm.size(); ++band) {
    const auto harm_removed = [&](unsigned bits) {
      return harm[band] * (band_book(bits).gaussian_error - band_book(bits + 1).gaussian_error);
    };
    unsigned bits = 1;
    while (bits < kWidestBand && harm_removed(bits) > price) ++bits;
    widths.widen(band, bits);
  }
  return widths;
}

// Calls visit(layer, head) for each tile of a block, and of a window layer's ring.
template <typename Visit>
void for_each_head(const Model& model, Visit visit) {
  for (uint32_t index = 0; index < model.shape.layers; ++index) {
    if (!model.shape.has_tiles(index)) continue;
    const Layer layer = model.layer(index);
    for (uint32_t head = 0; head < layer.shape.kv_heads; ++head) visit(layer, head);
  }
}

// The bytes of a tile, and of its share of the recent window.
double held_bytes(const Shape& shape, LayerKind kind, const TileFormat& format, uint32_t context) {
  if (!format.is_banded()) return static_cast<double>(format.bytes());
  const uint32_t tiles =
      kind == LayerKind::kWindow ? shape.ring_tiles() : ceil_div(context, kTileTokens);
  const size_t recent = RecentWindow::kBlocks * TileFormat::widest_bands(format.head_size).bytes();
  return static_cast<double>(format.bytes()) + static_cast<double>(recent) / tiles;
}

// Over the layers of one kind, for a budget, or of both, for a report. Only the report counts any
// padding of small heads as a cost.
double mean_bits_of(const Model& model, const KvWidths& widths, std::optional<LayerKind> kind,
                    uint32_t context) {
  double bytes = 0;
  double values = 0;
  for_each_head(model, [&](const Layer& layer, uint32_t head) {
    if (kind && layer.shape.kind != *kind) return;
    bytes += held_bytes(model.shape, layer.shape.kind, widths.tile(layer, head), context);
    const LayerShape& shape = layer.shape;
    values += 2.0 * (kind ? shape.head_size : shape.joined * shape.own_size) * kTileTokens;
  });
  return values == 0 ? 0 : 8 * bytes / values;
}

// Finds the lowest price that keeps to the budget. Floats that are not negative sort as their bits
// do, so it bisects those.
Status allocate_bands(const Model& model, LayerKind kind, double mean_bits, KvWidths& widths) {
  for (uint32_t layer = 0; layer < model.shape.owning_layers(); ++layer) {
    if (model.shape.kinds[layer] == kind) widths.layers[layer] = kBandedWidths;
  }
  const uint32_t context = std::min(kBudgetContext, model.shape.trained_context);
  const auto fits_at = [&](uint32_t price_bits) {
    float& price = kind == LayerKind::kWindow ? widths.window_price : widths.full_price;
    price = std::bit_cast<float>(price_bits);
    return mean_bits_of(model, widths, kind, context) <= mean_bits;
  };
  auto too_low = std::bit_cast<uint32_t>(1e-30F);
  auto enough = std::bit_cast<uint32_t>(1e30F);
  while (too_low + 1 < enough) {
    const uint32_t middle = too_low + (enough - too_low) / 2;
    (fits_at(middle) ? enough : too_low) = middle;
  }
  if (fits_at(enough)) return {};
  return invalid(
      "the KV budget is below the narrowest format: 1 bit, a byte for each head's scale, and the "
      "recent window");
}

}  // namespace

Sensitivities sensitivities_of(const Model& model) {
  Sensitivities all{};
  for (uint32_t i = 0; i < model.shape.layers; ++i) {
    const Layer layer = model.layer(i);
    all[i] = {layer.keys.sensitivity, layer.values.sensitivity};
  }
  return all;
}

TileFormat KvWidths::tile(const Layer& layer, uint32_t head) const {
  TileFormat format{layer.shape.head_size, layers[layer.owner]};
  if (!format.is_banded()) return format;
  const float price = layer.shape.kind == LayerKind::kWindow ? window_price : full_price;
  format.bands = {band_widths(harm_of(layer, Side::kKey, head), price),
                  band_widths(harm_of(layer, Side::kValue, head), price)};
  return format;
}

KvFormat KvWidths::format(const Model& model, LayerKind kind, Layout& layout) const {
  const auto bands_of = [&](uint32_t layer, uint32_t head) {
    return tile(model.layer(layer), head).bands;
  };
  return {model.shape, kind, layers, bands_of, layout};
}

double KvWidths::bits_per_value(const Model& model, uint32_t context) const {
  return mean_bits_of(model, *this, std::nullopt, context);
}

float KvWidths::predicted_harm(const Model& model) const {
  float harm = 0;
  for_each_head(model, [&](const Layer& layer, uint32_t head) {
    const TileFormat format = tile(layer, head);
    if (!format.is_banded()) {
      if (head > 0) return;  // a side's sensitivity is of all its heads
      harm += layer.keys.sensitivity * codec_error(format.widths.key) +
              layer.values.sensitivity * codec_error(format.widths.value);
      return;
    }
    for (const Side side : {Side::kKey, Side::kValue}) {
      for (size_t band = 0; band < format.band_count(); ++band) {
        const unsigned bits = format.bands.of(side).of(band);
        harm += harm_of(layer, side, head)[band] * band_book(bits).gaussian_error;
      }
    }
  });
  return harm;
}

Status allocate_widths(const Shape& shape, LayerKind kind, const Sensitivities& sensitivities,
                       double mean_bits, LayerWidths& widths) {
  if (!shape.has(kind)) return {};
  for (uint32_t layer = 0; layer < shape.owning_layers(); ++layer) {
    if (shape.kinds[layer] == kind) widths[layer] = {2, 2};
  }
  const double narrowest = 2 + 16.0 / shape.first_of(kind).head_size;
  if (mean_bits < narrowest) {
    return invalid(
        "the KV budget is below the narrowest format: 2 bits and 16 for each head's scale");
  }
  widen(shape, kind, sensitivities, std::min(mean_bits, 16.0) - narrowest, widths);
  return {};
}

Status spend_budget(const Model& model, double mean_bits, KvWidths& widths) {
  for (const LayerKind kind : kAttendingKinds) {
    if (model.has_bands(kind) && mean_bits < kLeastPlainBudget) {
      THIMBLE_TRY(allocate_bands(model, kind, mean_bits, widths));
    } else {
      THIMBLE_TRY(
          allocate_widths(model.shape, kind, sensitivities_of(model), mean_bits, widths.layers));
    }
  }
  return {};
}

}  // namespace thimble::core
