// The chats on which a tool format is compared with its template.
#pragma once

#include "tools/import/chat_checker.hpp"
#include "tools/import/tools_documented.hpp"

namespace thimble::tools {

// Those that the template takes. The format has to agree on all of Aspect::kTurns.
std::vector<Probe> run_tool_probes(TemplateRunner& runner, const ToolDraft& draft);

}  // namespace thimble::tools
