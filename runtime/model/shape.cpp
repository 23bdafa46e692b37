#include "runtime/model/shape.hpp"

#include "codecs/turboquant.hpp"

namespace thimble::core {
namespace {

Status unsupported(const char* detail) { return {THIMBLE_UNSUPPORTED, detail}; }

bool is_width(uint32_t size, uint32_t most = kMaxWidth) {
  return size > 0 && size <= most && size % kStripSize == 0;
}

bool are_heads(uint32_t heads, uint32_t shared) {
  return shared > 0 && heads > 0 && heads <= kMaxHeads && heads % shared == 0;
}

Status check_layer(const Shape& shape, const LayerShape& layer) {
  if (!turboquant::is_vector_size(layer.head_size)) {
    return unsupported("the head size must be a multiple of 16, up to 512");
  }
  if (layer.own_size % 2 != 0 || layer.own_size * layer.joined > layer.head_size) {
    return unsupported("small heads must have an even size, and fit into their tiles");
  }
  if (layer.head_size != shape.first_of(layer.kind).head_size) {
    return unsupported("the layers of one kind must have the same head size");
  }
  if (!are_heads(layer.heads, layer.own_kv_heads())) {
    return unsupported("there must be 1 to 256 heads, in equal groups for each KV head");
  }
  if (!is_width(shape.hidden_size) || !is_width(layer.ffn_size)) {
    return unsupported("the hidden and feed-forward sizes must be multiples of 32, up to 65,536");
  }
  return {};
}

Status check_kinds(const Shape& s) {
  const bool has_delta = s.has(LayerKind::kDelta);
  const bool has_convolution = s.has(LayerKind::kConvolution);
  if (s.attention_layers() == 0) {
    return unsupported("at least one layer must be an attention layer");
  }
  if (has_delta && has_convolution) return unsupported("the recurrent layers must be of one kind");
  if (s.has(LayerKind::kWindow) != (s.window > 0) || s.window > kMaxContext) {
    return unsupported("window layers need a window of 1 to 1,048,576 tokens");
  }
  const bool is_recurrent = has_delta || has_convolution;
  const bool taps_fit = is_recurrent ? s.taps >= 2 && s.taps <= 16 : s.taps == 0;
  if (!taps_fit) {
    return unsupported("recurrent layers need a convolution of 2 to 16 taps");
  }
  const DeltaShape& d = s.delta;
  if (!has_delta) {
    const bool unused = (d.key_heads | d.value_heads | d.key_size | d.value_size) == 0;
    return unused ? Status{} : unsupported("there are DeltaNet sizes but no DeltaNet layers");
  }
  if (!are_heads(d.value_heads, d.key_heads)) {
    return unsupported("a DeltaNet needs 1 to 256 value heads, in equal groups for each key head");
  }
  if (!is_width(d.key_size, kMaxDeltaSize) || !is_width(d.value_size, kMaxDeltaSize)) {
    return unsupported("a DeltaNet's head sizes must be multiples of 32, up to 256");
  }
  return {};
}

Status check_sharing(const Shape& s) {
  if (s.shared_layers >= s.layers) return unsupported("not every layer can share another's keys");
  for (uint32_t index = s.owning_layers(); index < s.layers; ++index) {
    const uint32_t owner = s.owner_of(index);
    if (owner == s.layers || !s.has_tiles(owner) ||
        s.sizes[owner].kv_heads != s.sizes[index].kv_heads) {
      return unsupported("a layer that shares keys needs an earlier attention layer of its shape");
    }
  }
  return {};
}

}  // namespace

LayerShape Shape::layer(uint32_t index) const {
  const LayerSizes& own = sizes[index];
  LayerShape layer{kinds[index], heads, own.kv_heads, own.head_size, own.ffn_size};
  const SmallHeads small = layer.kind == LayerKind::kWindow ? window_small_heads : small_heads;
  if (small.size != 0) {
    layer.own_size = small.size;
    layer.joined = small.joined;
  }
  return layer;
}

uint32_t Shape::owner_of(uint32_t index) const {
  if (index < owning_layers()) return index;
  for (uint32_t owner = owning_layers(); owner-- > 0;) {
    if (kinds[owner] == kinds[index]) return owner;
  }
  return layers;
}

LayerShape Shape::widest() const {
  LayerShape most = layer(0);
  for (uint32_t index = 1; index < layers; ++index) {
    const LayerShape next = layer(index);
    most.kv_heads = std::max(most.kv_heads, next.kv_heads);
    most.head_size = std::max(most.head_size, next.head_size);
    most.own_size = std::max(most.own_size, next.own_size);
    most.ffn_size = std::max(most.ffn_size, next.ffn_size);
  }
  return most;
}

LayerShape Shape::first_of(LayerKind kind) const {
  for (uint32_t index = 0; index < layers; ++index) {
    if (kinds[index] == kind) return layer(index);
  }
  return layer(0);
}

uint32_t Shape::input_size(LayerKind kind) const {
  return kind == LayerKind::kConvolution ? 3 * hidden_size : convolved_size(kind);
}

uint32_t Shape::convolved_size(LayerKind kind) const {
  if (attends(kind)) return 0;
  return kind == LayerKind::kDelta ? 2 * delta.keys() + delta.values() : hidden_size;
}

uint32_t Shape::mixed_size(const LayerShape& layer) const {
  if (attends(layer.kind)) return layer.attended_size();
  return layer.kind == LayerKind::kDelta ? delta.values() : hidden_size;
}

size_t Shape::state_floats(LayerKind kind) const {
  if (attends(kind)) return 0;
  return size_t{taps - 1} * convolved_size(kind) + size_t{delta.values()} * delta.key_size;
}

uint64_t Shape::recurrent_bytes() const {
  uint64_t floats = 0;
  for (uint32_t i = 0; i < layers; ++i) floats += state_floats(kinds[i]);
  return floats * sizeof(float);
}

Status Shape::check() const {
  if (layers == 0 || layers > kMaxLayers) return unsupported("there must be 1 to 128 layers");
  for (uint32_t index = 0; index < layers; ++index) THIMBLE_TRY(check_layer(*this, layer(index)));
  if (vocabulary == 0 || vocabulary > 1U << 22U) {
    return unsupported("the vocabulary must have 1 to 4,194,304 tokens");
  }
  if (trained_context == 0 || trained_context > kMaxContext) {
    return unsupported("the trained context must be 1 to 1,048,576 tokens");
  }
  if (per_layer_size > 0 &&
      (!is_width(per_layer_size) || uint64_t{vocabulary} * record_rows() > 1U << 31U)) {
    return unsupported(
        "per-layer embeddings must be a multiple of 32 wide, with 2^36 values at most");
  }
  THIMBLE_TRY(check_sharing(*this));
  return check_kinds(*this);
}

}  // namespace thimble::core
