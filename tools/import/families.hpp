// The families that can be imported, and what their two kinds of file call each tensor.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tools/draft/draft.hpp"

namespace thimble::tools {

struct TensorName {
  Role role;
  std::string_view hf, gguf;  // after the layer's prefix, if it is of a layer
};

struct Family {
  std::string_view hf_type;  // config.json's model_type, with or without "_text"
  std::string_view gguf_type;
  schema::Architecture architecture;
  Features features;                      // of its Hugging Face files
  core::LayerKind other_kind;             // of the layers that are not full attention
  std::span<const TensorName> own_names;  // where they are not Llama's

  // Without "model." or whatever stands in its place.
  [[nodiscard]] std::string hf_name(Role role, uint32_t layer) const;
  [[nodiscard]] std::string gguf_name(Role role, uint32_t layer) const;
};

// The first is Llama.
std::span<const Family> families();

// "a, b, c", of hf_type or of gguf_type.
std::string family_list(std::string_view Family::*type);

// For a model that says nothing about sampling: greedy small models repeat themselves.
inline constexpr core::Sampling kMildSampling = {0.6F, 50, 0.9F, 0, 1};

// Throws if the runtime would refuse the settings.
void set_sampling(const core::Sampling& settings, std::string_view subject, schema::ModelT& model);

}  // namespace thimble::tools
