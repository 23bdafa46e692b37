#include "tools/import/gguf_model.hpp"

#include <cmath>
#include <set>

#include "tools/draft/padding.hpp"
#include "tools/import/families.hpp"
#include "tools/import/gguf_blocks.hpp"
#include "tools/import/gguf_tokenizer.hpp"
#include "tools/import/safetensors.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::LayerKind;

const Family& find_family(const GgufValue& type) {
  const auto found = std::ranges::find(families(), type.string(), &Family::gguf_type);
  if (found != families().end()) return *found;
  type.refuse(join("is \"", type.string().substr(0, 80),
                   "\", an unsupported architecture; Thimble runs ",
                   family_list(&Family::gguf_type)));
}

class Importer {
 public:
  explicit Importer(const Path& path)
      : mapping_(std::make_shared<posix::Mapping>(map_file(path))),
        file_(mapping_->bytes(), path.string()),
        family_(find_family(file_["general.architecture"])) {}

  std::unique_ptr<Draft> run(const std::string& chat) {
    auto draft = std::make_unique<Draft>(
        blueprint(), [&](Role role, uint32_t layer, uint32_t rows, uint32_t columns) {
          return take(family_.gguf_name(role, layer), rows, columns);
        });
    for (std::string& name : family_.idle_names(draft->shape, &Family::gguf_name))
      taken_.insert(std::move(name));
    refuse_unused(draft->shape.layers);
    draft->keeps_types = true;
    std::set<std::shared_ptr<const posix::Mapping>> parts = {mapping_};
    for (const auto& [name, stored] : file_.tensors()) {
      if (stored.bytes.part) parts.insert(stored.bytes.part);
    }
    draft->release_source = [parts] {
      for (const auto& part : parts) release_pages(*part);
    };
    set_sampling(sampling(), file_.name(), draft->model);
    import_gguf_text(file_, chat, draft->model);
    draft->finish_end_tokens();
    return draft;
  }

 private:
  [[nodiscard]] GgufValue setting(std::string_view key) const {
    return file_[join(family_.gguf_type, '.', key)];
  }
  [[nodiscard]] bool has(Role role, uint32_t layer) const {
    return file_.tensors().contains(family_.gguf_name(role, layer));
  }

  [[nodiscard]] const GgufTensor& tensor(const std::string& name) const {
    const auto found = file_.tensors().find(name);
    if (found == file_.tensors().end()) fail(file_.name(), ": it lacks the tensor ", name);
    return found->second;
  }

  TensorReader take(const std::string& name, uint32_t rows, uint32_t columns) {
    const GgufTensor& found = tensor(name);
    const GgufType* type = find_gguf_type(found.type);
    if (type == nullptr) fail(file_.name(), ": ", name, ' ', unsupported_gguf_type(found.type));
    if (!same_shape(found.shape, {rows, columns}) || columns % type->values != 0) {
      fail(file_.name(), ": ", name, " has the shape ", spell_shape(found.shape),
           ", but the file's settings imply ", spell_shape({rows, columns}));
    }
    taken_.insert(name);
    TensorReader reader = gguf_reader(name, *type, found.bytes);
    reader.read_row = [keep = mapping_, read = reader.read_row](
                          uint32_t row, std::span<float> values) { read(row, values); };
    return reader;
  }

  void refuse_unused(uint32_t layers) const {
    // Layers that draft further tokens come after the model's own.
    const uint32_t spare = setting("block_count").count() - layers;
    for (const auto& entry : file_.tensors()) {
      bool is_used = taken_.contains(entry.first);
      for (uint32_t i = 0; i < std::min(spare, 8U); ++i)
        is_used |= entry.first.starts_with(join("blk.", layers + i, '.'));
      if (!is_used)
        fail(file_.name(), ": it holds the tensor ", entry.first,
             ", which its settings give no use");
    }
  }

  // A setting is a list if the layers differ. One that has no use for it has 0, and gets the most.
  static uint32_t of_layer(const GgufValue& stated, uint32_t layer) {
    if (!stated.is_array) return stated.count();
    if (stated.size <= layer || stated.size > uint64_t{2} * core::kMaxLayers)
      stated.refuse("must have one entry for each layer");
    const std::vector<double> counts = stated.numbers();
    const double own = counts[layer] != 0 ? counts[layer] : std::ranges::max(counts);
    return static_cast<uint32_t>(std::clamp(own, 0.0, 1e6));
  }

  void read_sizes(core::Shape& s) const {
    const GgufValue kv_heads = setting("attention.head_count_kv");
    const uint32_t head_size =
        setting("attention.key_length").count_or(s.hidden_size / std::max(s.heads, 1U));
    const uint32_t window_head_size = setting("attention.key_length_swa").count_or(head_size);
    for (uint32_t i = 0; i < std::min(s.layers, core::kMaxLayers); ++i) {
      s.sizes[i] = {kv_heads.present ? of_layer(kv_heads, i) : s.heads,
                    s.kinds[i] == LayerKind::kWindow ? window_head_size : head_size,
                    of_layer(setting("feed_forward_length"), i)};
    }
  }

  [[nodiscard]] bool is_full(uint32_t layer) const {
    if (family_.other_kind != LayerKind::kWindow) return has(Role::kQuery, layer);
    if (setting("attention.sliding_window").count_or(0) == 0) return true;
    const GgufValue pattern = setting("attention.sliding_window_pattern");
    if (!pattern.is_array) return (layer + 1) % std::max(pattern.count_or(6), 1U) == 0;
    if (pattern.size <= layer || pattern.size > core::kMaxLayers)
      pattern.refuse("must have one entry for each layer");
    return pattern.numbers()[layer] == 0;
  }

  void read_kinds(core::Shape& shape) const {
    if (shape.layers > core::kMaxLayers) return;
    for (uint32_t i = 0; i < shape.layers; ++i)
      shape.kinds[i] = is_full(i) ? LayerKind::kAttention : family_.other_kind;
    if (shape.has(LayerKind::kWindow)) shape.window = setting("attention.sliding_window").count();
    if (shape.has(LayerKind::kConvolution)) shape.taps = setting("shortconv.l_cache").count();
    if (shape.has(LayerKind::kDelta)) {
      const uint32_t heads = setting("ssm.time_step_rank").count();
      shape.taps = setting("ssm.conv_kernel").count();
      shape.delta = {setting("ssm.group_count").count(), heads, setting("ssm.state_size").count(),
                     setting("ssm.inner_size").count() / std::max(heads, 1U), true};
    }
    shape.gated_attention = family_.other_kind == LayerKind::kDelta;
  }

  [[nodiscard]] core::Shape shape() const {
    core::Shape s;
    s.layers = setting("block_count").count() - setting("nextn_predict_layers").count_or(0);
    s.hidden_size = setting("embedding_length").count();
    s.heads = setting("attention.head_count").count();
    s.shared_layers = setting("attention.shared_kv_layers").count_or(0);
    if (family_.features.gemma4)
      s.per_layer_size = setting("embedding_length_per_layer_input").count_or(0);
    s.vocabulary = static_cast<uint32_t>(
        std::min<uint64_t>(tensor(family_.gguf_name(Role::kEmbedding, 0)).shape[0], 0xFFFFFFFF));
    s.trained_context = std::min(setting("context_length").count(), core::kMaxContext);
    read_kinds(s);
    read_sizes(s);
    check(check_trained_shape(s), file_.name());
    return s;
  }

  std::vector<float> rope(uint32_t head_size) {
    const GgufValue turning = setting("rope.dimension_count");
    const uint32_t channels = turning.count_or(head_size);
    if (channels == 0 || channels > head_size || channels % 2 != 0 ||
        (family_.features.gemma && channels != head_size))
      turning.refuse("does not suit the head size");
    std::vector<float> frequencies =
        rope_frequencies(setting("rope.freq_base").number_or(1e4, 1, 1e12), channels);
    const GgufValue scaling = setting("rope.scaling.type");
    const bool is_linear = scaling.string_or("linear") == "linear";
    if (!is_linear && scaling.string() != "none")
      scaling.refuse(
          join("is \"", scaling.string().substr(0, 80), "\", but only linear is supported"));
    const double factor =
        is_linear ? std::max(setting("rope.scaling.factor").number_or(1, 0, 1e6), 1.0) : 1;
    // Llama 3's scaling comes worked out. Gemma 4's waves that do not turn have a huge divisor.
    std::vector<float> divisors(frequencies.size(), 1);
    if (file_.tensors().contains("rope_freqs.weight"))
      take("rope_freqs.weight", 1, channels / 2).read_row(0, divisors);
    for (size_t i = 0; i < frequencies.size(); ++i) {
      if (!core::is_finite(divisors[i]) || divisors[i] < 0.5F)
        fail(file_.name(), ": rope_freqs.weight holds an impossible value");
      frequencies[i] =
          core::flush_tiny(frequencies[i] / (divisors[i] * static_cast<float>(factor)));
    }
    return frequencies;
  }

  Blueprint blueprint() {
    if (setting("expert_count").count_or(0) != 0)
      setting("expert_count").refuse("asks for a mixture of experts, which is not supported");
    if (setting("attn_logit_softcapping").number_or(0, 0, 1e9) != 0)
      setting("attn_logit_softcapping").refuse("is not supported");
    const GgufValue cap = setting("final_logit_softcapping");
    if (!family_.features.gemma4 && cap.number_or(0, 0, 1e6) != 0) cap.refuse("is not supported");
    if (!family_.features.gemma && setting("attention.sliding_window").count_or(0) != 0)
      setting("attention.sliding_window").refuse("is not supported");
    Blueprint out{family_.hf_type, shape(), family_.features};
    const core::Shape& s = out.shape;
    const core::LayerShape layer = s.first_of(LayerKind::kAttention);
    out.logit_cap = static_cast<float>(cap.number_or(0, 0, 1e6));
    out.rope = rope(layer.head_size);
    out.norm_epsilon =
        static_cast<float>(setting("attention.layer_norm_rms_epsilon").number_or(1e-6, 1e-12, 1));
    Features& features = out.features;
    features.qkv_bias = has(Role::kQueryBias, 0);
    features.output_bias = has(Role::kOutputBias, 0);
    features.tied_output = !has(Role::kOutput, 0);
    features.norms_from_zero = false;
    features.negative_decay = true;
    features.adjacent_rotation = family_.gguf_adjacent_rotation;
    if (features.gemma) {
      out.window_rope = rope_frequencies(setting("rope.freq_base_swa").number_or(1e4, 1, 1e12),
                                         s.first_of(LayerKind::kWindow).head_size);
      // The file does not say. Only the 27B model, with 62 layers, has a scale of its own.
      if (!features.gemma4 && s.layers == 62)
        out.query_gain =
            std::sqrt(static_cast<float>(layer.query_size()) / static_cast<float>(s.hidden_size));
    }
    const uint32_t unturned_every = family_.defaults.unturned_every;
    for (uint32_t i = 0; i < s.layers; ++i) {
      out.unturned[i] = unturned_every > 0 && (i + 1) % unturned_every == 0;
      if (features.gemma4 && s.kinds[i] == LayerKind::kAttention && s.has_tiles(i))
        features.keys_are_values = !has(Role::kValue, i);
    }
    if (family_.has_multipliers) read_granite(out);
    return out;
  }

  void read_granite(Blueprint& out) const {
    const auto scale = [&](const char* key, float otherwise) {
      return static_cast<float>(setting(key).number_or(static_cast<double>(otherwise), 1e-4, 1e3));
    };
    const float root = std::sqrt(static_cast<float>(out.shape.layer(0).head_size));
    out.multipliers = {scale("embedding_scale", 1), scale("residual_scale", 1),
                       scale("attention.scale", 1 / root) * root, 1 / scale("logit_scale", 1)};
    // llama.cpp takes this setting as the switch for RoPE.
    if (setting("rope.scaling.finetuned").count_or(1) == 0) std::ranges::fill(out.rope, 0.0F);
  }

  [[nodiscard]] core::Sampling sampling() const {
    const auto stated = [&](const char* key, float otherwise) {
      return static_cast<float>(
          file_[join("general.sampling.", key)].number_or(static_cast<double>(otherwise), 0, 1e6));
    };
    const core::Sampling& mild = kMildSampling;
    return {stated("temp", mild.temperature),
            static_cast<uint32_t>(stated("top_k", static_cast<float>(mild.top_k))),
            stated("top_p", mild.top_p), stated("min_p", mild.min_p),
            stated("penalty_repeat", mild.repetition_penalty)};
  }

  std::shared_ptr<posix::Mapping> mapping_;
  Gguf file_;
  const Family& family_;
  std::set<std::string> taken_;
};

}  // namespace

std::unique_ptr<Draft> import_gguf_model(const Path& file, const std::string& chat) {
  return Importer(file).run(chat);
}

}  // namespace thimble::tools
