// Describes a request's tools to the model, in the style of its tool format.
#pragma once

#include <span>

#include "runtime/base/json.hpp"
#include "runtime/chat/prompt_writer.hpp"

namespace thimble::core {

using Tools = std::span<const thimble_tool>;

// Checks their names and schemas, but not their grammars.
Status check_tools(Tools tools);
bool is_tool_name(std::string_view name);

// Writes the Declaration part, of tools that have passed the check.
void write_declarations(Tools tools, PromptWriter& prompt);

}  // namespace thimble::core
