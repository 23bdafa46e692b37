// Reads a Hugging Face model folder.
#pragma once

#include "tools/draft/draft.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

// Throws if config.json describes a model that cannot be run. It reads no other file, so a download
// can stop before the weights.
void check_hf_config(const Path& config_file);

// `chat` is one of chat_choices().
std::unique_ptr<Draft> import_hf_model(const Path& folder, const std::string& chat = "auto");

}  // namespace thimble::tools
