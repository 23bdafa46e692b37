#include "tools/import/gguf_model.hpp"

#include <cmath>
#include <set>

#include "tools/import/families.hpp"
#include "tools/import/gguf_blocks.hpp"
#include "tools/import/gguf_tokenizer.hpp"
#include "tools/import/safetensors.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::LayerKind;
using schema::Architecture;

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
        family_(whole_model(file_)) {}

  std::unique_ptr<Draft> run(const std::string& chat) {
    auto draft = std::make_unique<Draft>(
        blueprint(), [&](Role role, uint32_t layer, uint32_t rows, uint32_t columns) {
          return take(family_.gguf_name(role, layer), rows, columns);
        });
    refuse_unused(draft->shape.layers);
    draft->keeps_types = true;
    draft->release_source = [mapping = mapping_] { release_pages(*mapping); };
    set_sampling(sampling(), file_.name(), draft->model);
    import_gguf_text(file_, chat, draft->model);
    draft->finish_end_tokens();
    return draft;
  }

 private:
  static const Family& whole_model(const Gguf& file) {
    if (file["split.count"].count_or(1) > 1) {
      fail(file.name(),
           ": it is one part of a split model; join the parts with `llama-gguf-split --merge`");
    }
    return find_family(file["general.architecture"]);
  }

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

  // Where only some layers attend, the setting is a list, with 0 for the other layers.
  [[nodiscard]] uint32_t kv_heads(uint32_t heads) const {
    const GgufValue stated = setting("attention.head_count_kv");
    if (!stated.is_array) return stated.count_or(heads);
    const std::vector<double> counts = stated.numbers();
    return counts.empty() ? 0
                          : static_cast<uint32_t>(std::clamp(std::ranges::max(counts), 0.0, 1e6));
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
    shape.gated_attention = family_.architecture == Architecture::Qwen35;
  }

  [[nodiscard]] core::Shape shape() const {
    core::Shape s;
    s.layers = setting("block_count").count() - setting("nextn_predict_layers").count_or(0);
    s.hidden_size = setting("embedding_length").count();
    const uint32_t ffn_size = setting("feed_forward_length").count();
    s.heads = setting("attention.head_count").count();
    const uint32_t head_size =
        setting("attention.key_length").count_or(s.hidden_size / std::max(s.heads, 1U));
    s.sizes = core::in_every_layer({kv_heads(s.heads), head_size, ffn_size});
    s.vocabulary = static_cast<uint32_t>(
        std::min<uint64_t>(tensor(family_.gguf_name(Role::kEmbedding, 0)).shape[0], 0xFFFFFFFF));
    s.trained_context = std::min(setting("context_length").count(), core::kMaxContext);
    read_kinds(s);
    check(s.check(), file_.name());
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
    // Llama 3's scaling comes worked out.
    std::vector<float> divisors(frequencies.size(), 1);
    if (file_.tensors().contains("rope_freqs.weight"))
      take("rope_freqs.weight", 1, channels / 2).read_row(0, divisors);
    for (size_t i = 0; i < frequencies.size(); ++i) {
      if (!core::is_finite(divisors[i]) || divisors[i] < 0.5F)
        fail(file_.name(), ": rope_freqs.weight holds an impossible value");
      frequencies[i] /= divisors[i] * static_cast<float>(factor);
    }
    return frequencies;
  }

  Blueprint blueprint() {
    for (const char* key : {"expert_count", "final_logit_softcapping", "attn_logit_softcapping"}) {
      if (setting(key).number_or(0, 0, 1e9) != 0) setting(key).refuse("is not supported");
    }
    if (!family_.features.gemma && setting("attention.sliding_window").count_or(0) != 0)
      setting("attention.sliding_window").refuse("is not supported");
    Blueprint out{family_.architecture, shape(), family_.features};
    const core::Shape& s = out.shape;
    const core::LayerShape layer = s.layer(0);
    out.rope = rope(layer.head_size);
    out.norm_epsilon =
        static_cast<float>(setting("attention.layer_norm_rms_epsilon").number_or(1e-6, 1e-12, 1));
    Features& features = out.features;
    features.qkv_bias = has(Role::kQueryBias, 0);
    features.output_bias = has(Role::kOutputBias, 0);
    features.tied_output = !has(Role::kOutput, 0);
    features.norms_from_zero = false;
    features.negative_decay = true;
    features.adjacent_rotation = family_.architecture == Architecture::Llama;
    if (features.gemma) {
      out.window_rope =
          rope_frequencies(setting("rope.freq_base_swa").number_or(1e4, 1, 1e12), layer.head_size);
      // The file does not say. Only the 27B model, with 62 layers, has a scale of its own.
      if (s.layers == 62)
        out.query_gain =
            std::sqrt(static_cast<float>(layer.query_size()) / static_cast<float>(s.hidden_size));
    }
    return out;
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
