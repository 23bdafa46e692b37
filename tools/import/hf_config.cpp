#include "tools/import/hf_config.hpp"

#include <cmath>
#include <numbers>

#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::LayerKind;
using schema::Architecture;

// What transformers takes for a setting that is left out, where a published config relies on it.
struct Defaults {
  uint32_t heads = 0;      // 0 if it is required, as for `vocabulary`
  uint32_t kv_heads = 0;   // 0 for as many as heads
  uint32_t head_size = 0;  // 0 for hidden_size / heads
  uint32_t vocabulary = 0;
  uint32_t context = 2048;
  double rope_base = 1e4;
  double rotary_share = 1;
};

Defaults defaults_of(Architecture architecture) {
  switch (architecture) {
    case Architecture::Qwen3: return {.head_size = 128};
    case Architecture::Qwen35:
      return {.kv_heads = 4, .head_size = 256, .context = 32768, .rotary_share = 0.25};
    case Architecture::Gemma3: return {8, 4, 256, 262208, 131072, 1e6};
    case Architecture::Lfm2: return {.kv_heads = 8, .context = 128000, .rope_base = 1e6};
    default: return {};
  }
}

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
  for (const char* key : {"mlp_bias", "conv_bias", "use_sliding_window", "rope_interleaved",
                          "use_bidirectional_attention"}) {
    if (config[key].flag(false)) config[key].refuse("is not supported");
  }
  for (const char* key : {"final_logit_softcapping", "attn_logit_softcapping"}) {
    if (config[key].present()) config[key].refuse("is not supported");
  }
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
    if (type.string() == kTypes[0] ||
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
  if (shape.has(LayerKind::kWindow)) shape.window = config["sliding_window"].count_or(4096);
  if (shape.has(LayerKind::kConvolution)) shape.taps = config["conv_L_cache"].count_or(3);
  if (shape.has(LayerKind::kDelta)) {
    shape.taps = config["linear_conv_kernel_dim"].count_or(4);
    shape.delta = {
        config["linear_num_key_heads"].count_or(16), config["linear_num_value_heads"].count_or(32),
        config["linear_key_head_dim"].count_or(128), config["linear_value_head_dim"].count_or(128)};
  }
  shape.gated_attention = family.architecture == Architecture::Qwen35;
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

std::vector<float> read_rope(const JsonView& config, const Defaults& defaults, uint32_t head_size) {
  const JsonView parameters =
      either(config["rope_parameters"]["full_attention"], config["rope_parameters"]);
  const JsonView scaling = either(config["rope_scaling"], parameters);
  const JsonView share =
      either(parameters["partial_rotary_factor"], config["partial_rotary_factor"]);
  if (defaults.rotary_share == 1 && share.number_or(1) != 1) share.refuse("is not supported");
  const auto channels =
      static_cast<uint32_t>(number_in(share, defaults.rotary_share, 0, 1) * head_size);
  if (channels % 2 != 0) share.refuse("must leave an even number of channels");
  std::vector<float> frequencies =
      rope_frequencies(number_in(either(parameters["rope_theta"], config["rope_theta"]),
                                 defaults.rope_base, 1, 1e12),
                       channels);
  const JsonView type = either(scaling["rope_type"], scaling["type"]);
  if (type.string_or("default") == "default") return frequencies;
  const double factor = number_in(scaling["factor"], 1, 1, 1e6);
  if (type.string() == "llama3") {
    scale_as_llama3(scaling, factor, frequencies);
  } else if (type.string() == "linear") {
    for (float& frequency : frequencies) frequency /= static_cast<float>(factor);
  } else {
    type.refuse(
        join("is \"", type.string(), "\", but only default, linear and llama3 are supported"));
  }
  return frequencies;
}

void read_gemma(const JsonView& config, Blueprint& out) {
  const uint32_t head_size = out.shape.layer(0).head_size;
  const JsonView window = config["rope_parameters"]["sliding_attention"];
  if (window["rope_type"].string_or("default") != "default")
    window["rope_type"].refuse("is not supported");
  out.window_rope = rope_frequencies(
      number_in(either(window["rope_theta"], config["rope_local_base_freq"]), 1e4, 1, 1e12),
      head_size);
  out.query_gain = static_cast<float>(
      std::sqrt(head_size / number_in(config["query_pre_attn_scalar"], 256, 1, 1e6)));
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
  const Defaults defaults = defaults_of(family.architecture);
  const bool is_lfm2 = family.architecture == Architecture::Lfm2;
  Blueprint out{family.architecture, {}, family.features};
  core::Shape& shape = out.shape;
  shape.layers = size_or(config["num_hidden_layers"], 0);
  shape.hidden_size = size_or(config["hidden_size"], 0);
  const uint32_t ffn_size =
      is_lfm2 ? lfm2_ffn_size(config) : size_or(config["intermediate_size"], 0);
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
  check(shape.check(), document.name());

  out.rope = read_rope(config, defaults, head_size);
  const JsonView epsilon = config[is_lfm2 ? "norm_eps" : "rms_norm_eps"];
  out.norm_epsilon = static_cast<float>(number_in(epsilon, is_lfm2 ? 1e-5 : 1e-6, 1e-12, 1));
  Features& features = out.features;
  if (features.gemma) read_gemma(config, out);
  if (!features.qkv_bias && config["attention_bias"].flag(false))
    features.qkv_bias = features.output_bias = true;
  features.tied_output = either(config["tie_embedding"], either(document["tie_word_embeddings"],
                                                                config["tie_word_embeddings"]))
                             .flag(features.tied_output);
  return {&family, out};
}

}  // namespace thimble::tools
