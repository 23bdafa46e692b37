// Reads a model from a GGUF file.
#pragma once

#include "tools/draft/draft.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

// `chat` is one of chat_choices().
std::unique_ptr<Draft> import_gguf_model(const Path& file, const std::string& chat = "auto");

}  // namespace thimble::tools
