// Works a tool format out from what a template prints for chats with tools, calls and results.
#pragma once

#include <optional>

#include "tools/import/chat_runner.hpp"
#include "tools/import/tools_documented.hpp"

namespace thimble::tools {

// Nothing if the template takes no notice of tools. Throws a Failure, which says what was not
// understood, if it has a format that cannot be stored.
std::optional<ToolDraft> work_out_tools(TemplateRunner& runner);

}  // namespace thimble::tools
