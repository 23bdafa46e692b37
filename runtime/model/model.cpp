#include "runtime/model/model.hpp"

#include <algorithm>
#include <array>

#include "codecs/checksum.hpp"
#include "runtime/base/container.hpp"
#include "runtime/base/file_changes.hpp"
#include "runtime/model/stored_matrix.hpp"

namespace thimble::core {
namespace {

constexpr uint32_t kMaxMeasurements = 64;
constexpr uint32_t kUsualContext = 8192;

Calibration to_calibration(const schema::Conditioning* stored) {
  if (stored == nullptr) return {};
  return {{view(stored->mean()), view(stored->first()), view(stored->gain()),
           view(stored->band_gain()), view(stored->order()), view(stored->band_harm())},
          stored->sensitivity(),
          stored->auto_bits()};
}

SmallHeads to_small_heads(const schema::SmallHeads* stored) {
  return stored == nullptr ? SmallHeads{} : SmallHeads{stored->size(), stored->joined()};
}

uint32_t own_or(uint32_t own, uint32_t of_model) { return own != 0 ? own : of_model; }

bool in_range(float value, float low, float high) { return value >= low && value <= high; }

// Remembers whether everything that it was shown has the expected size. A size of 0 means that
// there must be no such part.
class SizeCheck {
 public:
  explicit SizeCheck(size_t data_bytes) : data_bytes_(data_bytes) {}

  // Copies of these two at each call would take 5 KB of a small device's flash.
  [[gnu::noinline]] void matrix(const schema::Matrix* stored, uint32_t rows, uint32_t columns) {
    ok &= (stored == nullptr) == (rows == 0);
    if (stored == nullptr) return;
    known_types &= is_weight_type(stored->type());
    ok &= is_sound_matrix(*stored, rows, columns, data_bytes_);
  }
  [[gnu::noinline]] void vector(const flatbuffers::Vector<float>* stored, uint32_t size) {
    ok &= view(stored).size() == size;
  }
  void optional(const flatbuffers::Vector<float>* stored, uint32_t size) {
    if (stored != nullptr) vector(stored, size);
  }
  void gains(const flatbuffers::Vector<float>* stored, uint32_t size) {
    optional(stored, size);
    ok &= view(stored).size() % kRotatedChannels == 0;
  }
  void conditioning(const schema::Conditioning* stored, uint32_t size) {
    ok &= (stored == nullptr) == (size == 0);
    if (stored == nullptr) return;
    for (const auto* part : {stored->mean(), stored->first(), stored->gain()}) vector(part, size);
    ok &= turboquant::codebook(stored->auto_bits()) != nullptr &&
          in_range(stored->sensitivity(), 0, 1e20F);
  }
  void bands(const schema::Conditioning* stored, uint32_t heads, uint32_t head_size) {
    if (stored == nullptr) return;
    const uint32_t channels = heads * head_size;
    vector(stored->band_gain(), channels);
    vector(stored->band_harm(), channels / kBandChannels);
    for (const float harm : view(stored->band_harm())) ok &= in_range(harm, 1e-25F, 1e20F);
    const std::span<const uint8_t> order = view(stored->order());
    ok &= order.size() == channels && (channels == 0 || head_size <= kMaxBandedSize);
    for (size_t first = 0; ok && first < order.size(); first += head_size) {
      std::array<bool, kMaxBandedSize> seen{};
      for (const uint8_t channel : order.subspan(first, head_size)) seen[channel] = true;
      ok &= std::count(seen.begin(), seen.begin() + head_size, false) == 0;
    }
  }

  void per_layer(const schema::PerLayerWeights* stored, const Shape& s) {
    ok &= (stored == nullptr) == (s.per_layer_size == 0);
    if (stored == nullptr) return;
    matrix(stored->projection(), s.per_layer_size, s.hidden_size);
    matrix(stored->gate(), s.per_layer_size, s.hidden_size);
    matrix(stored->output(), s.hidden_size, s.per_layer_size);
    vector(stored->output_norm(), s.hidden_size);
  }
  void per_layer(const schema::PerLayerEmbeddings* stored, const Shape& s) {
    if (stored == nullptr) return;
    matrix(stored->records(), s.vocabulary * s.record_rows(), kStripSize);
    vector(stored->norm(), s.per_layer_size);
    // Scales that came after the last panel would be in no record's checksum.
    ok &= !has_row_scales(static_cast<WeightType>(stored->records()->type())) &&
          stored->checksums()->size() == s.vocabulary;
  }

  void layer(const schema::Layer& stored, const Shape& s, uint32_t index) {
    const LayerShape own = s.layer(index);
    const LayerKind kind = own.kind;
    const uint32_t queries = attends(kind) ? own.own_query_size() : 0;
    const uint32_t keys = s.has_tiles(index) ? own.own_kv_size() : 0;
    const uint32_t tiled = s.has_tiles(index) ? own.kv_size() : 0;
    const DeltaShape delta = kind == LayerKind::kDelta ? s.delta : DeltaShape{};
    vector(stored.attention_norm(), s.hidden_size);
    matrix(stored.output(), s.hidden_size, s.mixed_size(own));
    optional(stored.output_bias(), s.hidden_size);
    optional(stored.output_norm(), s.hidden_size);
    matrix(stored.output_gate(), delta.values() + (s.gated_attention ? queries : 0), s.hidden_size);

    matrix(stored.query(), queries, s.hidden_size);
    matrix(stored.key(), keys, s.hidden_size);
    matrix(stored.value(), keys, s.hidden_size);
    optional(stored.query_bias(), queries);
    optional(stored.key_bias(), keys);
    optional(stored.value_bias(), keys);
    optional(stored.query_norm(), own.own_size);
    optional(stored.key_norm(), own.own_size);
    optional(stored.value_norm(), own.own_size);
    conditioning(stored.keys(), tiled);
    conditioning(stored.values(), tiled);

    matrix(stored.input(), s.input_size(kind), s.hidden_size);
    vector(stored.convolution(), s.taps * s.convolved_size(kind));
    matrix(stored.decay(), delta.value_heads, s.hidden_size);
    matrix(stored.strength(), delta.value_heads, s.hidden_size);
    vector(stored.decay_bias(), delta.value_heads);
    vector(stored.decay_rate(), delta.value_heads);
    vector(stored.state_norm(), delta.value_size);

    vector(stored.ffn_norm(), s.hidden_size);
    matrix(stored.gate(), own.ffn_size, s.hidden_size);
    matrix(stored.up(), own.ffn_size, s.hidden_size);
    matrix(stored.down(), s.hidden_size, own.ffn_size);
    optional(stored.down_norm(), s.hidden_size);

    gains(stored.mixer_gains(), s.hidden_size);
    gains(stored.output_gains(), s.mixed_size(own));
    gains(stored.ffn_gains(), s.hidden_size);
    gains(stored.down_gains(), own.ffn_size);

    per_layer(stored.per_layer(), s);
    ok &= in_range(stored.stream_scale(), -1e3F, 1e3F);
    ok &= !stored.unturned() || (kind == LayerKind::kAttention && s.shared_layers == 0);
  }

  bool ok = true;
  bool known_types = true;

 private:
  size_t data_bytes_;
};

constexpr Status kNewerArchitecture = {THIMBLE_UNSUPPORTED,
                                       "the model's architecture needs a newer version of Thimble"};

}  // namespace

const char* numbered_family(size_t number) {
  constexpr std::array kNames = {"llama", "qwen2", "qwen3", "qwen3_5", "gemma3", "lfm2"};
  return number < kNames.size() ? kNames[number] : nullptr;
}

Status Model::read_shape() {
  const schema::Model& stored = *metadata_;
  shape = {.layers = stored.layers()->size(),
           .hidden_size = stored.hidden_size(),
           .heads = stored.heads(),
           .vocabulary = stored.vocabulary(),
           .trained_context = stored.trained_context(),
           .window = stored.window(),
           .taps = stored.convolution_taps(),
           .shared_layers = stored.shared_layers(),
           .per_layer_size = stored.per_layer() == nullptr ? 0 : stored.per_layer()->size()};
  shape.small_heads = to_small_heads(stored.small_heads());
  shape.window_small_heads = to_small_heads(stored.window_small_heads());
  if (const schema::Delta* delta = stored.delta()) {
    shape.delta = {delta->key_heads(), delta->value_heads(), delta->key_size(), delta->value_size(),
                   delta->alternating()};
  }
  for (uint32_t i = 0; i < std::min(shape.layers, kMaxLayers); ++i) {
    const schema::Layer& layer = *stored.layers()->Get(i);
    if (layer.kind() > schema::LayerKind::MAX) return kNewerArchitecture;
    shape.kinds[i] = static_cast<LayerKind>(layer.kind());
    shape.sizes[i] = {own_or(layer.kv_heads(), stored.kv_heads()),
                      own_or(layer.head_size(), stored.head_size()),
                      own_or(layer.ffn_size(), stored.ffn_size())};
    shape.gated_attention |= attends(shape.kinds[i]) && layer.output_gate() != nullptr;
  }
  return shape.check();
}

Status Model::open(std::span<const std::byte> bytes) {
  Container container;
  THIMBLE_TRY(open_container(kModelFile, bytes, container));
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(container.metadata.data()),
                                 container.metadata.size());
  if (container.metadata.empty() || !schema::VerifyModelBuffer(verifier)) {
    return damaged("the model's metadata is malformed");
  }
  metadata_ = schema::GetModel(container.metadata.data());
  const schema::Model& stored = *metadata_;
  if (stored.architecture() > schema::Architecture::MAX ||
      stored.activation() > schema::Activation::MAX) {
    return kNewerArchitecture;
  }
  data_ = container.data;
  data_checksums_ = reinterpret_cast<const std::byte*>(stored.data_checksums()->Data());
  verified_parts_ = 0;
  changes_at_open = count_file_changes(bytes.data());
  architecture = numbered_family(static_cast<size_t>(stored.architecture()));
  if (stored.family() != nullptr) architecture = stored.family()->c_str();
  THIMBLE_TRY(read_shape());
  identity = container.checksum;
  file = bytes.first(sizeof(FileHeader) + container.metadata.size() + data_.size());
  norm_epsilon = stored.norm_epsilon();
  embedding_scale = stored.embedding_scale();
  activation = stored.activation() == schema::Activation::Gelu ? kGelu : kSilu;
  rotation_seed = stored.rotation_seed();
  embedding_gains = view(stored.embedding_gains());
  output_gains = view(stored.output_gains());
  output_norm = view(stored.output_norm());
  end_tokens = view(stored.end_tokens());
  const schema::Sampling& defaults = *stored.sampling();
  sampling = {defaults.temperature(), defaults.top_k(), defaults.top_p(), defaults.min_p(),
              defaults.repetition_penalty()};
  THIMBLE_TRY(check_weights());
  embedding = to_matrix(stored.embedding(), data_);
  output = to_matrix(stored.output(), data_);
  THIMBLE_TRY(read_vocabulary(stored, vocabulary));
  THIMBLE_TRY(read_chat_format(stored, chat));
  vocabulary.shown = chat.shown_tokens();
  return {};
}

Status Model::check_weights() const {
  SizeCheck table(data_.size());
  table.per_layer(metadata_->per_layer(), shape);
  SizeCheck check(eager_data().size());
  check.ok = table.ok;
  check.known_types = table.known_types;
  check.matrix(metadata_->embedding(), shape.vocabulary, shape.hidden_size);
  check.matrix(metadata_->output(), shape.vocabulary, shape.hidden_size);
  check.vector(metadata_->output_norm(), shape.hidden_size);
  check.gains(metadata_->embedding_gains(), shape.hidden_size);
  check.gains(metadata_->output_gains(), shape.hidden_size);
  const uint32_t window_pairs = shape.first_of(LayerKind::kWindow).head_size / 2;
  check.vector(metadata_->rope_frequencies(), shape.first_of(LayerKind::kAttention).head_size / 2);
  check.vector(metadata_->window_rope_frequencies(),
               shape.has(LayerKind::kWindow) ? window_pairs : 0);
  for (uint32_t i = 0; i < shape.layers; ++i) {
    const schema::Layer& stored = *metadata_->layers()->Get(i);
    const LayerShape own = shape.layer(i);
    check.layer(stored, shape, i);
    for (const auto* side : {stored.keys(), stored.values()}) {
      check.bands(side, has_bands(own.kind) ? own.kv_heads : 0, own.head_size);
    }
  }
  // A shorter window would lie wholly within the recent one.
  check.ok &= !has_bands(LayerKind::kWindow) || shape.window > RecentWindow::kBlocks * kTileTokens;
  if (!check.known_types) {
    return {THIMBLE_UNSUPPORTED, "the model's weight type needs a newer version of Thimble"};
  }
  for (const LayerKind kind : {LayerKind::kAttention, LayerKind::kWindow}) {
    for (const float frequency : rope_frequencies(kind)) check.ok &= in_range(frequency, 0, 4);
  }
  check.ok &= in_range(norm_epsilon, kTiny, 1) && in_range(embedding_scale, 1e-3F, 1e3F) &&
              in_range(weights_kl(), -1, 1e3F) && default_context() <= kMaxContext &&
              in_range(auto_budget(), 0, 16) && measurement_count() <= kMaxMeasurements &&
              in_range(rope_gain(), 1e-3F, 1e3F) &&
              (logit_cap() == 0 || in_range(logit_cap(), 1e-3F, 1e6F)) &&
              metadata_->data_checksums()->size() == parts() - 1;
  for (uint32_t i = 0; i < measurement_count(); ++i) {
    const Measurement next = measurement(i);
    check.ok &= in_range(next.kl, 0, 1e3F) && in_range(next.recall_kl, -1, 1e3F) &&
                in_range(next.harm, 0, 1e30F);
  }
  return check.ok ? Status{} : damaged("the model's tensors contradict its shape");
}

Status Model::verify_step() {
  if (verified()) return {};
  THIMBLE_TRY(verify_part(verified_parts_));
  ++verified_parts_;
  return {};
}

Status Model::verify_part(size_t index) const {
  if (index == parts() - 1) {
    Container container;
    if (open_container(kModelFile, file, container).ok() && container.checksum == identity) {
      return {};
    }
    return damaged("the model is damaged: its metadata does not match its checksum");
  }
  const auto expected = load<uint64_t>(data_checksums_ + index * sizeof(uint64_t));
  if (part_checksum(eager_data(), index) == expected) return {};
  return damaged("the model is damaged: its weights do not match their checksum");
}

std::span<const std::byte> Model::eager_data() const {
  const schema::PerLayerEmbeddings* stored = metadata_->per_layer();
  if (stored == nullptr || stored->records()->offset() > data_.size()) return data_;
  return data_.first(static_cast<size_t>(stored->records()->offset()));
}

Matrix Model::per_layer_records() const {
  const schema::PerLayerEmbeddings* stored = metadata_->per_layer();
  return to_matrix(stored == nullptr ? nullptr : stored->records(), data_);
}

size_t Model::record_bytes() const {
  return shape.record_rows() / kPanelRows * per_layer_records().panel_bytes();
}

Status Model::verify_records(std::span<const Token> tokens) const {
  const Matrix records = per_layer_records();
  if (records.rows == 0) return {};
  const size_t bytes = record_bytes();
  const auto* sums =
      reinterpret_cast<const std::byte*>(metadata_->per_layer()->checksums()->Data());
  for (const Token token : tokens) {
    const auto expected = load<uint64_t>(sums + token * sizeof(uint64_t));
    if (checksum({records.data + token * bytes, bytes}) != expected) {
      return damaged("the model is damaged: a token's embeddings do not match their checksum");
    }
  }
  return {};
}

Layer Model::layer(uint32_t index) const {
  const schema::Layer& s = *metadata_->layers()->Get(index);
  const auto matrix = [&](const schema::Matrix* stored) { return to_matrix(stored, data_); };
  const uint32_t owner = shape.owner_of(index);
  const schema::Layer& of_owner = *metadata_->layers()->Get(owner);
  PerLayerWeights per_layer;
  if (const schema::PerLayerWeights* own = s.per_layer()) {
    per_layer = {matrix(own->projection()),
                 matrix(own->gate()),
                 {matrix(own->output()), {}, view(own->output_norm())},
                 view(metadata_->per_layer()->norm()),
                 per_layer_records()};
  }
  return {.index = index,
          .owner = owner,
          .shape = shape.layer(index),
          .attention_norm = view(s.attention_norm()),
          .query = {matrix(s.query()), view(s.query_bias()), view(s.query_norm())},
          .key = {matrix(s.key()), view(s.key_bias()), view(s.key_norm())},
          .value = {matrix(s.value()), view(s.value_bias()), view(s.value_norm())},
          .output = {matrix(s.output()), view(s.output_bias()), view(s.output_norm())},
          .output_gate = matrix(s.output_gate()),
          .keys = to_calibration(of_owner.keys()),
          .values = to_calibration(of_owner.values()),
          .input = matrix(s.input()),
          .decay = matrix(s.decay()),
          .strength = matrix(s.strength()),
          .convolution = view(s.convolution()),
          .decay_bias = view(s.decay_bias()),
          .decay_rate = view(s.decay_rate()),
          .state_norm = view(s.state_norm()),
          .ffn_norm = view(s.ffn_norm()),
          .gate = matrix(s.gate()),
          .up = matrix(s.up()),
          .down = matrix(s.down()),
          .down_norm = view(s.down_norm()),
          .gains = {view(s.mixer_gains()), view(s.output_gains()), view(s.ffn_gains()),
                    view(s.down_gains())},
          .unturned = s.unturned(),
          .stream_scale = s.stream_scale(),
          .per_layer = per_layer};
}

std::span<const float> Model::rope_frequencies(LayerKind kind) const {
  return view(kind == LayerKind::kWindow ? metadata_->window_rope_frequencies()
                                         : metadata_->rope_frequencies());
}

float Model::rope_gain() const { return metadata_->rope_gain(); }

bool Model::has_unturned_layers() const {
  for (uint32_t index = 0; index < shape.layers; ++index) {
    if (metadata_->layers()->Get(index)->unturned()) return true;
  }
  return false;
}

float Model::logit_cap() const { return metadata_->logit_cap(); }

bool Model::has_bands(LayerKind kind) const {
  for (uint32_t index = 0; index < shape.layers; ++index) {
    if (shape.kinds[index] != kind) continue;
    const schema::Conditioning* keys = metadata_->layers()->Get(index)->keys();
    return keys != nullptr && !view(keys->order()).empty();
  }
  return false;
}

float Model::auto_budget() const { return metadata_->auto_budget(); }

float Model::weights_kl() const { return metadata_->weights_kl(); }

uint32_t Model::default_context() const {
  return own_or(metadata_->default_context(), std::min(shape.trained_context, kUsualContext));
}

bool Model::is_fitted() const { return metadata_->default_context() != 0; }

uint32_t Model::measurement_count() const {
  const auto* banded = metadata_->band_measurements();
  return metadata_->measurements()->size() + (banded == nullptr ? 0 : banded->size());
}

Measurement Model::measurement(uint32_t index) const {
  const uint32_t plain = metadata_->measurements()->size();
  const bool is_banded = index >= plain;
  const schema::Measurement& stored = is_banded
                                          ? *metadata_->band_measurements()->Get(index - plain)
                                          : *metadata_->measurements()->Get(index);
  return {view_text(stored.setting()), stored.bits(), stored.harm(), stored.kl(),
          stored.recall_kl(),          is_banded};
}

}  // namespace thimble::core
