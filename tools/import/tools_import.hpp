// Gives a chat format its tools: those of its template, once the runtime has been seen to write
// them as the template does, or else those that are documented for it.
#pragma once

#include "runtime/model/schema.hpp"
#include "tools/import/chat_runner.hpp"

namespace thimble::tools {

// `suits_qwens` says that the chat has ChatML's turns, and so may be given Qwen's tools if its
// template has none that can be read. Markers that stand for quotes become control tokens.
void import_tools(TemplateRunner& runner, bool suits_qwens, schema::TokenizerT& tokenizer,
                  schema::ChatT& chat);

}  // namespace thimble::tools
