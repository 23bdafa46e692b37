// The sizes of a model, and the kind and sizes of each layer.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "codecs/kv_tile.hpp"
#include "codecs/numeric.hpp"
#include "codecs/weights.hpp"
#include "runtime/base/status.hpp"

namespace thimble::core {

inline constexpr uint32_t kMaxLayers = 128;
inline constexpr uint32_t kMaxHeads = 256;
inline constexpr uint32_t kMaxContext = 1U << 20U;
inline constexpr uint32_t kMaxWidth = 1U << 16U;
inline constexpr uint32_t kMaxDeltaSize = 256;

// As in model.fbs.
enum class LayerKind : uint8_t { kAttention, kWindow, kDelta, kConvolution };

// The two kinds of layer that attend. Each has a head size and RoPE frequencies of its own.
inline constexpr std::array<LayerKind, 2> kAttendingKinds = {LayerKind::kAttention,
                                                             LayerKind::kWindow};

constexpr bool attends(LayerKind kind) {
  return kind == LayerKind::kAttention || kind == LayerKind::kWindow;
}

struct DeltaShape {
  uint32_t key_heads = 0;
  uint32_t value_heads = 0;
  uint32_t key_size = 0;
  uint32_t value_size = 0;
  bool alternating = false;

  [[nodiscard]] uint32_t keys() const { return key_heads * key_size; }
  [[nodiscard]] uint32_t values() const { return value_heads * value_size; }
  [[nodiscard]] uint32_t key_head(uint32_t value_head) const {
    return alternating ? value_head % key_heads : value_head / (value_heads / key_heads);
  }
};

// What may differ from one layer to the next. It is narrow because a thimble_model has to hold one
// for each layer. A size that does not fit becomes one that Shape::check refuses.
struct LayerSizes {
  LayerSizes() = default;
  constexpr LayerSizes(uint32_t kv_head_count, uint32_t head_channels, uint32_t ffn_channels)
      : kv_heads(static_cast<uint16_t>(std::min<uint32_t>(kv_head_count, 0xFFFF))),
        head_size(static_cast<uint16_t>(std::min<uint32_t>(head_channels, 0xFFFF))),
        ffn_size(ffn_channels) {}

  uint16_t kv_heads = 0;
  uint16_t head_size = 0;
  uint32_t ffn_size = 0;

  bool operator==(const LayerSizes&) const = default;
};

constexpr std::array<LayerSizes, kMaxLayers> in_every_layer(LayerSizes sizes) {
  std::array<LayerSizes, kMaxLayers> all;
  all.fill(sizes);
  return all;
}

// The model's own heads, where they are narrower than a tile. Both are 0 where they are not.
struct SmallHeads {
  uint16_t size = 0;
  uint16_t joined = 0;  // how many KV heads share a tile
};

// One layer. A recurrent layer has no use for the heads.
//
// `kv_heads` and `head_size` are those that attention and the cache work with: the number of tiles,
// and their width. runtime/forward/small_heads.hpp says how the model's own heads lie in them.
struct LayerShape {
  LayerKind kind = LayerKind::kAttention;
  uint32_t heads = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  uint32_t ffn_size = 0;
  uint32_t own_size = head_size;  // of the model's own heads
  uint32_t joined = 1;            // how many of its KV heads share a tile

  [[nodiscard]] uint32_t query_size() const { return heads * head_size; }
  [[nodiscard]] uint32_t kv_size() const { return kv_heads * head_size; }
  [[nodiscard]] uint32_t queries_per_kv_head() const { return heads / kv_heads; }

  [[nodiscard]] uint32_t own_kv_heads() const { return kv_heads * joined; }
  // The rows of the query matrix, and of the key and value matrices.
  [[nodiscard]] uint32_t own_query_size() const { return heads * own_size; }
  [[nodiscard]] uint32_t own_kv_size() const { return own_kv_heads() * own_size; }
  // The columns of the output matrix, which are whole strips.
  [[nodiscard]] uint32_t attended_size() const { return round_up(own_query_size(), kStripSize); }
  // Whether the matrices' rows and columns are laid out otherwise than attention's vectors.
  [[nodiscard]] bool has_small_heads() const {
    return own_size != head_size || attended_size() != query_size();
  }
  // Where one of the model's own heads starts, among kv_size or query_size channels.
  [[nodiscard]] uint32_t kv_start(uint32_t own_head) const {
    return own_head / joined * head_size + own_head % joined * (own_size / 2);
  }
  [[nodiscard]] uint32_t query_start(uint32_t head) const {
    return head * head_size + kv_start(head / (heads / own_kv_heads())) % head_size;
  }
};

struct Shape {
  uint32_t layers = 0;
  uint32_t hidden_size = 0;
  uint32_t heads = 0;
  uint32_t vocabulary = 0;
  uint32_t trained_context = 0;
  uint32_t window = 0;
  uint32_t taps = 0;  // of the recurrent layers' convolutions
  DeltaShape delta;
  bool gated_attention = false;
  uint32_t shared_layers = 0;   // the last ones, which read the keys and values of earlier ones
  uint32_t per_layer_size = 0;  // of a token's embedding for one layer
  std::array<LayerKind, kMaxLayers> kinds{};
  std::array<LayerSizes, kMaxLayers> sizes{};
  SmallHeads small_heads, window_small_heads;

  [[nodiscard]] LayerShape layer(uint32_t index) const;
  // The most that any layer has of each size.
  [[nodiscard]] LayerShape widest() const;
  // The first layer of a kind, or the very first if there is none. Layers of one kind share their
  // RoPE frequencies, so they all have this one's head size.
  [[nodiscard]] LayerShape first_of(LayerKind kind) const;

  [[nodiscard]] uint32_t count(LayerKind kind) const {
    return static_cast<uint32_t>(std::count(kinds.begin(), kinds.begin() + layers, kind));
  }
  [[nodiscard]] bool has(LayerKind kind) const { return count(kind) > 0; }

  [[nodiscard]] uint32_t attention_layers() const {
    return count(LayerKind::kAttention) + count(LayerKind::kWindow);
  }

  // How many layers come before the shared ones. Only these leave anything for later tokens.
  [[nodiscard]] uint32_t owning_layers() const { return layers - shared_layers; }
  [[nodiscard]] bool has_tiles(uint32_t index) const {
    return index < owning_layers() && attends(kinds[index]);
  }
  // The layer whose tiles this one reads: itself, unless it is shared. `layers` if there is none.
  [[nodiscard]] uint32_t owner_of(uint32_t index) const;

  // The rows of one token's record in the table of per-layer embeddings.
  [[nodiscard]] uint32_t record_rows() const {
    return round_up(layers * (per_layer_size / kStripSize), kPanelRows);
  }

  // A window layer keeps a ring of this many tiles for each KV head: the tile that is being
  // written, and the earlier ones that its first position can see.
  [[nodiscard]] uint32_t ring_tiles() const {
    return window == 0 ? 0 : 1 + ceil_div(window - 1, kTileTokens);
  }

  // The widths of a recurrent layer's input projection and convolution; 0 for attention.
  [[nodiscard]] uint32_t input_size(LayerKind kind) const;
  [[nodiscard]] uint32_t convolved_size(LayerKind kind) const;
  // The width of what a layer's output matrix reads.
  [[nodiscard]] uint32_t mixed_size(const LayerShape& layer) const;
  // A recurrent layer's state: the convolution's history, and then each Delta head's matrix.
  [[nodiscard]] size_t state_floats(LayerKind kind) const;
  [[nodiscard]] uint64_t recurrent_bytes() const;

  // Whether the runtime can run it.
  Status check() const;
};

}  // namespace thimble::core
