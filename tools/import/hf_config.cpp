#include "tools/import/hf_config.hpp"

#include <charconv>
#include <cmath>
#include <numbers>

#include "tools/draft/padding.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::LayerKind;

const Family& find_family(const JsonView& model_type) {
  for (const Family& family : families()) {
    if (model_type.string() == family.hf_type ||
        model_type.string() == join(family.hf_type, "_text"))
      return family;
  }
  model_type.refuse(join("is \"", model_type.string(),
                         "\", an unsupported architecture; Thimble runs ",
                         family_list(&Family::hf_type)));
}

JsonView either(const JsonView& first, const JsonView& second) {
  return first.present() ? first : second;
}

uint32_t size_or(const JsonView& setting, uint32_t otherwise) {
  return otherwise == 0 ? static_cast<uint32_t>(setting.count()) : setting.count_or(otherwise);
}

double number_in(const JsonView& setting, double otherwise, double low, double high) {
  const double value = setting.number_or(otherwise);
  if (value < low || value > high) setting.refuse(join("must be from ", low, " to ", high));
  return value;
}

void refuse_unsupported(const JsonView& config, const Family& family) {
  const JsonView activation = config[family.features.gemma ? "hidden_activation" : "hidden_act"];
  const std::string_view supported = family.features.gemma ? "gelu_pytorch_tanh" : "silu";
  if (activation.string_or(supported) != supported) {
    activation.refuse(
        join("is \"", activation.string(), "\", but only \"", supported, "\" is supported"));
  }
  for (const char* key : {"mlp_bias", "conv_bias", "use_sliding_window", "rope_interleaved"}) {
    if (config[key].flag(false)) config[key].refuse("is not supported");
  }
  // "vision" applies only to the tokens of images.
  const JsonView both_ways = config["use_bidirectional_attention"];
  if (both_ways.is_string() ? both_ways.string() != "vision" : both_ways.flag(false))
    both_ways.refuse("is not supported");
  if (config["attn_logit_softcapping"].present())
    config["attn_logit_softcapping"].refuse("is not supported");
  if (!family.features.gemma4 && config["final_logit_softcapping"].present())
    config["final_logit_softcapping"].refuse("is not supported");

  constexpr const char* kNoExperts = "asks for a mixture of experts, which is not supported";
  if (config["enable_moe_block"].flag(false)) config["enable_moe_block"].refuse(kNoExperts);
  if (config["num_local_experts"].count_or(0) > 0) config["num_local_experts"].refuse(kNoExperts);
}

bool is_full_by_default(const JsonView& config, const Family& family, uint32_t layer) {
  if (family.other_kind == LayerKind::kConvolution) {
    const auto listed = config["full_attn_idxs"].items();
    return !config["full_attn_idxs"].present() ||
           std::ranges::any_of(listed,
                               [&](const JsonView& index) { return index.count() == layer; });
  }
  const uint32_t period = family.other_kind == LayerKind::kWindow
                              ? config["sliding_window_pattern"].count_or(6)
                              : config["full_attention_interval"].count_or(4);
  return (layer + 1) % std::max(period, 1U) == 0;
}

void read_kinds(const JsonView& config, const Family& family, core::Shape& shape) {
  // What config.json calls each LayerKind.
  constexpr std::array<std::string_view, 4> kTypes = {"full_attention", "sliding_attention",
                                                      "linear_attention", "conv"};
  const auto types = config["layer_types"].items();
  for (const JsonView& type : types) {
    // Granite has an older name for it.
    if (type.string() == kTypes[0] || (family.has_multipliers && type.string() == "attention") ||
        type.string() == kTypes.at(static_cast<size_t>(family.other_kind)))
      continue;
    type.refuse(
        join("is \"", type.string(), "\", which is not supported in a ", family.hf_type, " model"));
  }
  if (family.other_kind == LayerKind::kAttention || shape.layers > core::kMaxLayers) return;
  if (!types.empty() && types.size() != shape.layers)
    config["layer_types"].refuse("must have one entry for each layer");
  for (uint32_t i = 0; i < shape.layers; ++i) {
    const bool is_full =
        types.empty() ? is_full_by_default(config, family, i) : types[i].string() == kTypes[0];
    shape.kinds[i] = is_full ? LayerKind::kAttention : family.other_kind;
  }
  // transformers overrules the config in this.
  if (family.features.gemma4 && shape.layers > 0)
    shape.kinds[shape.layers - 1] = LayerKind::kAttention;
  if (shape.has(LayerKind::kWindow))
    shape.window = config["sliding_window"].count_or(family.defaults.window);
  if (shape.has(LayerKind::kConvolution)) shape.taps = config["conv_L_cache"].count_or(3);
  if (shape.has(LayerKind::kDelta)) {
    shape.taps = config["linear_conv_kernel_dim"].count_or(4);
    shape.delta = {
        config["linear_num_key_heads"].count_or(16), config["linear_num_value_heads"].count_or(32),
        config["linear_key_head_dim"].count_or(128), config["linear_value_head_dim"].count_or(128)};
  }
  shape.gated_attention = family.other_kind == LayerKind::kDelta;
}

uint32_t lfm2_ffn_size(const JsonView& config) {
  const uint64_t stated =
      either(config["block_ff_dim"], config["intermediate_size"]).count(1U << 20U);
  if (!config["block_auto_adjust_ff_dim"].flag(true)) return static_cast<uint32_t>(stated);
  const uint64_t two_thirds = 2 * stated / 3;
  const auto size = static_cast<uint32_t>(static_cast<double>(two_thirds) *
                                          number_in(config["block_ffn_dim_multiplier"], 1, 0, 16));
  return core::round_up(
      size, static_cast<uint32_t>(number_in(config["block_multiple_of"], 256, 1, 65536)));
}

// Newer versions of transformers save the sizes of each layer that differs, by its number.
void read_layer_overrides(const JsonView& list, core::Shape& shape) {
  for (const auto& [name, own] : list.members()) {
    uint32_t index = shape.layers;
    std::from_chars(name.data(), name.data() + name.size(), index);
    if (index >= shape.layers) own.refuse("is not the number of a layer");
    for (const auto& [key, value] : own.members()) {
      if (key != "head_dim" && key != "num_key_value_heads") value.refuse("is not supported");
    }
    core::LayerSizes& sizes = shape.sizes[index];
    sizes = {own["num_key_value_heads"].count_or(sizes.kv_heads),
             own["head_dim"].count_or(sizes.head_size), sizes.ffn_size};
  }
}

void read_gemma4_shape(const JsonView& config, const Family& family, Blueprint& out) {
  core::Shape& shape = out.shape;
  if (shape.layers > core::kMaxLayers) return;
  out.features.keys_are_values = config["attention_k_eq_v"].flag(false);
  shape.shared_layers = config["num_kv_shared_layers"].count_or(0);
  shape.per_layer_size =
      config["hidden_size_per_layer_input"].count_or(family.defaults.per_layer_size);
  const JsonView table_rows = config["vocab_size_per_layer_input"];
  if (shape.per_layer_size > 0 && table_rows.count_or(shape.vocabulary) != shape.vocabulary)
    table_rows.refuse("must equal vocab_size");

  const JsonView overrides = config["per_layer_config"];
  for (uint32_t i = 0; i < shape.layers; ++i) {
    core::LayerShape own = shape.layer(i);
    if (own.kind == LayerKind::kAttention && !overrides.present()) {
      own.head_size = config["global_head_dim"].count_or(512);
      if (out.features.keys_are_values)
        own.kv_heads = config["num_global_key_value_heads"].count_or(own.kv_heads);
    }
    if (i >= shape.owning_layers() && config["use_double_wide_mlp"].flag(false))
      own.ffn_size = 2 * std::min(own.ffn_size, 1U << 20U);
    shape.sizes[i] = {own.kv_heads, own.head_size, own.ffn_size};
  }
  read_layer_overrides(overrides, shape);
}

// Llama 3 slows the waves that are longer than its first context by `factor`, and blends those near
// it.
void scale_as_llama3(const JsonView& scaling, double factor, std::vector<float>& frequencies) {
  const double low = scaling["low_freq_factor"].number();
  const double high = scaling["high_freq_factor"].number();
  const auto context = static_cast<double>(scaling["original_max_position_embeddings"].count());
  if (high <= low) scaling["high_freq_factor"].refuse("must be above low_freq_factor");
  for (float& frequency : frequencies) {
    const double turns = context * static_cast<double>(frequency) / (2 * std::numbers::pi);
    const double kept = turns <= low ? 0 : std::min((turns - low) / (high - low), 1.0);
    frequency = static_cast<float>(static_cast<double>(frequency) * (kept + (1 - kept) / factor));
  }
}

// The waves are those of a whole head, but only the first `share` of them turn.
std::vector<float> proportional_rope(double base, uint32_t head_size, double share, double factor) {
  std::vector<float> frequencies = rope_frequencies(base, head_size);
  frequencies.resize(static_cast<size_t>(share * head_size / 2));
  for (float& frequency : frequencies) frequency /= static_cast<float>(factor);
  frequencies.resize(head_size / 2);
  return frequencies;
}

std::vector<float> read_rope(const JsonView& config, const Family& family, uint32_t head_size) {
  const ConfigDefaults& defaults = family.defaults;
  const JsonView parameters =
      either(config["rope_parameters"]["full_attention"], config["rope_parameters"]);
  const JsonView scaling = either(config["rope_scaling"], parameters);
  const JsonView share =
      either(parameters["partial_rotary_factor"], config["partial_rotary_factor"]);
  const JsonView type = either(scaling["rope_type"], scaling["type"]);
  const double base = number_in(either(parameters["rope_theta"], config["rope_theta"]),
                                defaults.rope_base, 1, 1e12);
  // Gemma 4's default is for a config with no parameters at all.
  const bool takes_default = family.features.gemma4 && !parameters.present();
  if (takes_default || type.string_or("") == "proportional") {
    return proportional_rope(base, head_size,
                             number_in(share, takes_default ? defaults.rotary_share : 1, 0, 1),
                             number_in(scaling["factor"], 1, 1, 1e6));
  }
  if (family.features.gemma4) {
    if (type.string_or("default") != "default") type.refuse("must be default or proportional");
    return rope_frequencies(base, head_size);
  }
  if (defaults.rotary_share == 1 && share.number_or(1) != 1) share.refuse("is not supported");
  const auto channels =
      static_cast<uint32_t>(number_in(share, defaults.rotary_share, 0, 1) * head_size);
  if (channels % 2 != 0) share.refuse("must leave an even number of channels");
  std::vector<float> frequencies = rope_frequencies(base, channels);
  if (type.string_or("default") == "default") return frequencies;
  const double factor = number_in(scaling["factor"], 1, 1, 1e6);
  if (type.string() == "llama3") {
    scale_as_llama3(scaling, factor, frequencies);
  } else if (type.string() == "linear") {
    for (float& frequency : frequencies) frequency /= static_cast<float>(factor);
  } else {
    type.refuse(join("is \"", type.string(),
                     "\", but only default, linear, llama3 and proportional are supported"));
  }
  return frequencies;
}

void read_gemma(const JsonView& config, Blueprint& out) {
  const uint32_t head_size = out.shape.first_of(LayerKind::kWindow).head_size;
  const JsonView window = config["rope_parameters"]["sliding_attention"];
  if (window["rope_type"].string_or("default") != "default")
    window["rope_type"].refuse("is not supported");
  out.window_rope = rope_frequencies(
      number_in(either(window["rope_theta"], config["rope_local_base_freq"]), 1e4, 1, 1e12),
      head_size);
  if (out.features.gemma4) {
    const JsonView cap = config["final_logit_softcapping"];
    if (cap.present()) out.logit_cap = static_cast<float>(number_in(cap, 0, 1e-3, 1e6));
    return;
  }
  out.query_gain = static_cast<float>(
      std::sqrt(head_size / number_in(config["query_pre_attn_scalar"], 256, 1, 1e6)));
}

// In `no_rope_layers`, a 1 is a layer that does have RoPE.
void read_unturned(const JsonView& config, const Family& family, Blueprint& out) {
  const auto listed = config["no_rope_layers"].items();
  const uint32_t period =
      std::max(config["no_rope_layer_interval"].count_or(family.defaults.unturned_every), 1U);
  if (!listed.empty() && listed.size() < out.shape.layers)
    config["no_rope_layers"].refuse("must have an entry for each layer");
  for (uint32_t i = 0; i < out.shape.layers; ++i) {
    out.unturned[i] = listed.empty() ? (i + 1) % period == 0 : listed[i].count() == 0;
  }
}

void read_granite(const JsonView& config, Blueprint& out) {
  const auto multiplier = [&](const char* key) {
    return static_cast<float>(number_in(config[key], 1, 1e-4, 1e3));
  };
  const auto head_size = static_cast<float>(out.shape.layer(0).head_size);
  out.multipliers = {multiplier("embedding_multiplier"), multiplier("residual_multiplier"),
                     multiplier("attention_multiplier") * std::sqrt(head_size),
                     1 / multiplier("logits_scaling")};
  const bool is_hybrid = out.features.fused_up;
  if (is_hybrid && config["position_embedding_type"].string_or("") != "rope")
    std::ranges::fill(out.rope, 0.0F);
}

uint32_t read_ffn_size(const JsonView& config, const Family& family) {
  if (family.other_kind == LayerKind::kConvolution) return lfm2_ffn_size(config);
  // Granite's hybrids keep `intermediate_size` for their experts.
  if (family.features.fused_up) return config["shared_intermediate_size"].count_or(1024);
  return size_or(config["intermediate_size"], 0);
}

}  // namespace

HfConfig read_hf_config(const JsonDocument& document) {
  const Family& family = find_family(document["model_type"]);
  if (document["quantization_config"].present()) {
    document["quantization_config"].refuse(
        "is not supported: pack the unquantized model, or a GGUF file");
  }
  // A model that also takes images has its text part's settings one level down.
  const JsonView config = either(document["text_config"], document.root());
  refuse_unsupported(config, family);
  const ConfigDefaults& defaults = family.defaults;
  const bool is_lfm2 = family.other_kind == LayerKind::kConvolution;
  Blueprint out{family.hf_type, {}, family.features};
  core::Shape& shape = out.shape;
  shape.layers = size_or(config["num_hidden_layers"], 0);
  shape.hidden_size = size_or(config["hidden_size"], 0);
  const uint32_t ffn_size = read_ffn_size(config, family);
  shape.heads = size_or(config["num_attention_heads"], defaults.heads);
  const uint32_t usual_kv_heads = defaults.kv_heads != 0 ? defaults.kv_heads : shape.heads;
  const uint32_t kv_heads = config["num_key_value_heads"].count_or(usual_kv_heads);
  const uint32_t head_size = config["head_dim"].count_or(
      defaults.head_size != 0 ? defaults.head_size : shape.hidden_size / std::max(shape.heads, 1U));
  shape.sizes = core::in_every_layer({kv_heads, head_size, ffn_size});
  shape.vocabulary = size_or(config["vocab_size"], defaults.vocabulary);
  shape.trained_context =
      std::min(config["max_position_embeddings"].count_or(defaults.context), core::kMaxContext);
  read_kinds(config, family, shape);
  if (family.features.gemma4) read_gemma4_shape(config, family, out);
  check(check_trained_shape(shape), document.name());

  out.rope = read_rope(config, family, shape.first_of(LayerKind::kAttention).head_size);
  const JsonView epsilon = config[is_lfm2 ? "norm_eps" : "rms_norm_eps"];
  out.norm_epsilon = static_cast<float>(number_in(epsilon, is_lfm2 ? 1e-5 : 1e-6, 1e-12, 1));
  Features& features = out.features;
  if (features.gemma) read_gemma(config, out);
  if (defaults.unturned_every > 0) read_unturned(config, family, out);
  if (family.has_multipliers) read_granite(config, out);
  if (!features.qkv_bias && config["attention_bias"].flag(false))
    features.qkv_bias = features.output_bias = true;
  features.tied_output = either(config["tie_embedding"], either(document["tie_word_embeddings"],
                                                                config["tie_word_embeddings"]))
                             .flag(features.tied_output);
  return {&family, out};
}

}  // namespace thimble::tools
