// Reads llama2.c's checkpoints: the legacy format, version 1 (floats) and version 2 (8 bits).
#pragma once

#include <memory>
#include <string>

#include "tools/draft/draft.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools {

// The legacy format has no signature, so this asks whether its sizes could be a model's.
bool is_llama2c_checkpoint(const Path& file);

// Throws a message that says what to pass, and names a likely file if one lies beside it.
[[noreturn]] void ask_for_llama2c_tokenizer(const Path& checkpoint);

// `chat` is one of chat_choices().
std::unique_ptr<Draft> import_llama2c_model(const Path& checkpoint, const Path& tokenizer,
                                            const std::string& chat);

}  // namespace thimble::tools
