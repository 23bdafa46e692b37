// What a MODEL argument stands for: a .thimble or GGUF file, a llama2.c checkpoint, a Hugging Face
// folder, or a model on the hub. A `tokenizer` is that of a checkpoint, and is otherwise empty.
#pragma once

#include <memory>
#include <string>

#include "tools/encoder/hosted_encoder.hpp"
#include "tools/pack/pack.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

struct PulledModel {
  std::string name;  // as `list` shows it
  std::string commit;
  Path file;
  bool has_changed;
};

// Downloads the hub's newest commit and packs it. Only then does it replace the cached one.
PulledModel pull_model(const std::string& name, uint32_t threads);

// Downloads it if need be. `chat` is one of chat_choices().
void pack_model(const std::string& name, const Path& tokenizer, const std::string& chat,
                const PackOptions& options, const Path& output);

void pack_encoder_model(const std::string& name, core::WeightType weights, const Path& output);

// Whether it is an embedding or reranking model. It downloads a model of which no copy is packed.
bool is_encoder(const std::string& name);

// A text that changes when a GGUF file, a checkpoint or a folder does. Empty for anything else.
std::string source_stamp(const std::string& name);

// All but a .thimble file are packed once, into the user's cache: quickly, or else to the `fit`.
std::unique_ptr<HostedModel> open_packed_model(const std::string& name, const Path& tokenizer,
                                               uint32_t threads, Verify verify,
                                               const std::optional<Fit>& fit);
std::unique_ptr<HostedEncoder> open_packed_encoder(const std::string& name);

}  // namespace thimble::tools
