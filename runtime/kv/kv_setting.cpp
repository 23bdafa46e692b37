#include "runtime/kv/kv_setting.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

// Each method consumes what it matches.
struct Cursor {
  std::string_view rest;

  bool eat(std::string_view word) {
    if (!has_prefix(rest, word)) return false;
    rest.remove_prefix(word.size());
    return true;
  }

  bool number(uint32_t& value) {
    size_t digits = 0;
    for (value = 0;
         digits < rest.size() && digits < 8 && rest[digits] >= '0' && rest[digits] <= '9';) {
      value = value * 10 + static_cast<uint32_t>(rest[digits++] - '0');
    }
    rest.remove_prefix(digits);
    return digits > 0;
  }

  bool decimal(double& value) {
    uint32_t whole = 0;
    uint32_t fraction = 0;
    if (!number(whole)) return false;
    double divisor = 1;
    if (eat(".")) {
      const size_t before = rest.size();
      if (!number(fraction)) return false;
      for (size_t i = rest.size(); i < before; ++i) divisor *= 10;
    }
    value = whole + fraction / divisor;
    return true;
  }

  bool width(uint8_t& bits) {
    uint32_t value = 0;
    if (!number(value)) return false;
    bits = static_cast<uint8_t>(value);
    return value == kF16Bits || turboquant::codebook(value) != nullptr;
  }

  bool widths(Widths& out) {
    out = {};
    if (eat("f16")) return true;
    if (eat("k")) return width(out.key) && eat("v") && width(out.value);
    if (!(eat("tq") || eat("q")) || !width(out.key)) return false;
    out.value = out.key;
    return out.key != kF16Bits;
  }

  // "first" and "last" are of the layers that have keys and values.
  bool layer(const Shape& shape, uint32_t& index) {
    index = 0;
    while (!attends(shape.kinds[index])) ++index;
    if (eat("first")) return true;
    index = shape.layers - 1;
    while (!attends(shape.kinds[index])) --index;
    return eat("last") || number(index);
  }
};

float codec_error(unsigned bits) {
  const turboquant::Codebook* book = turboquant::codebook(bits);
  return book == nullptr ? 0 : book->gaussian_error;
}

Status read_base(const Model& model, std::string_view setting, LayerWidths& widths) {
  if (setting == "auto") {
    for (uint32_t i = 0; i < model.shape.layers; ++i) {
      const Layer layer = model.layer(i);
      widths[i] = {layer.keys.auto_bits, layer.values.auto_bits};
    }
    return {};
  }
  double mean_bits = 0;
  if (Cursor cursor{setting}; cursor.decimal(mean_bits) && cursor.rest.empty()) {
    return allocate_widths(model.shape, sensitivities_of(model), mean_bits, widths);
  }
  if (Cursor cursor{setting}; cursor.widths(widths[0]) && cursor.rest.empty()) {
    std::fill(widths.begin() + 1, widths.end(), widths[0]);
    return {};
  }
  return invalid(
      "the KV setting must be auto, f16, tqN or kNvM with widths of 2, 3, 4, 5, 6 or 8, or a mean "
      "number of bits such as 3.5");
}

Status read_overrides(std::string_view overrides, const Shape& shape, LayerWidths& widths) {
  const uint32_t layers = shape.layers;
  const Status malformed = invalid("a KV layer override must be like last=tq8, 0=f16 or 3-5=k6v4");
  for (Cursor cursor{overrides}; !cursor.rest.empty();) {
    uint32_t first = 0;
    if (!cursor.layer(shape, first)) return malformed;
    uint32_t last = first;
    Widths chosen;
    if (cursor.eat("-") && !cursor.layer(shape, last)) return malformed;
    if (!cursor.eat("=") || !cursor.widths(chosen)) return malformed;
    if (!cursor.rest.empty() && !cursor.eat(",")) return malformed;
    if (std::max(first, last) >= layers) {
      return {THIMBLE_INVALID_ARGUMENT,
              "a KV layer override names a layer that the model lacks; they count from 0",
              std::max(first, last) + uint64_t{1}, layers};
    }
    if (last < first) return malformed;
    if (std::none_of(&shape.kinds[first], &shape.kinds[last] + 1, attends)) {
      return invalid("a KV layer override names a recurrent layer, which has no keys or values");
    }
    std::fill(&widths[first], &widths[last] + 1, chosen);
  }
  return {};
}

uint8_t next_width(uint8_t bits) { return static_cast<uint8_t>(bits == 6 ? 8 : bits + 1); }

// Spends `extra_bits` a value on the layers of one kind.
void widen(const Shape& shape, LayerKind kind, const Sensitivities& sensitivities,
           double extra_bits, LayerWidths& widths) {
  // A bit more on one side of a layer costs as much as that layer has KV heads.
  uint32_t kv_heads = 0;
  for (uint32_t i = 0; i < shape.layers; ++i) {
    if (shape.kinds[i] == kind) kv_heads += shape.sizes[i].kv_heads;
  }
  // The excess allows for a budget such as 3.3 not being a binary fraction.
  auto spare = static_cast<unsigned>((extra_bits * 2 + 1e-6 / shape.count(kind)) * kv_heads);
  const auto first_kv_heads = static_cast<float>(shape.first_of(kind).kv_heads);
  while (true) {
    uint8_t* best = nullptr;
    unsigned best_cost = 0;
    float best_gain = -1;
    for (uint32_t i = 0; i < 2 * shape.layers; ++i) {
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

}  // namespace

Sensitivities sensitivities_of(const Model& model) {
  Sensitivities all{};
  for (uint32_t i = 0; i < model.shape.layers; ++i) {
    const Layer layer = model.layer(i);
    all[i] = {layer.keys.sensitivity, layer.values.sensitivity};
  }
  return all;
}

Status allocate_widths(const Shape& shape, const Sensitivities& sensitivities, double mean_bits,
                       LayerWidths& widths) {
  widths.fill({2, 2});
  // Each kind keeps to the budget on its own, so that it holds at any length.
  for (const LayerKind kind : {LayerKind::kAttention, LayerKind::kWindow}) {
    const double narrowest = 2 + 16.0 / shape.first_of(kind).head_size;
    if (shape.has(kind) && mean_bits < narrowest) {
      return invalid(
          "the KV budget is below the narrowest format: 2 bits and 16 for each head's scale");
    }
    if (shape.has(kind))
      widen(shape, kind, sensitivities, std::min(mean_bits, 16.0) - narrowest, widths);
  }
  return {};
}

float predicted_harm(const Sensitivities& sensitivities, std::span<const Widths> widths) {
  float harm = 0;
  for (size_t i = 0; i < widths.size(); ++i) {
    harm += sensitivities[i][0] * codec_error(widths[i].key) +
            sensitivities[i][1] * codec_error(widths[i].value);
  }
  return harm;
}

Status parse_kv_setting(const Model& model, std::string_view setting, std::string_view overrides,
                        KvFormat& format) {
  LayerWidths widths{};
  THIMBLE_TRY(read_base(model, setting, widths));
  THIMBLE_TRY(read_overrides(overrides, model.shape, widths));
  format = KvFormat(model.shape, widths);
  return {};
}

}  // namespace thimble::core
