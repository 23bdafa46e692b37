// From a Hugging Face folder with a BERT or XLM-R model to an encoder file.
#pragma once

#include <array>

#include "codecs/weights.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

// The files in which sentence-transformers says how the tokens are pooled. Either may be missing.
inline constexpr std::array<const char*, 2> kPoolingFiles = {"modules.json",
                                                             "1_Pooling/config.json"};

// By the model_type of its config.json. False if there is no such file.
bool is_encoder_folder(const Path& folder);

// The type that --weights names, or the default for an empty text. Throws UsageError.
core::WeightType encoder_weights(std::string_view text);

// A model with a classifier of one label becomes a reranker, and one with none an embedding model.
posix::Mapping pack_encoder(const Path& folder, const std::string& name, core::WeightType weights);

}  // namespace thimble::tools
