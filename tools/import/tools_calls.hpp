// Works out how a template writes calls.
#pragma once

#include <optional>

#include "tools/import/chat_runner.hpp"
#include "tools/import/tools_documented.hpp"

namespace thimble::tools {

// The texts and rules of calls. Nothing if the template does not print a call. Throws a Failure if
// it writes them in a way that cannot be stored.
std::optional<ToolDraft> work_out_calls(TemplateRunner& runner);

// The texts before, between and after these words, if `text` has them all in this order.
std::optional<std::vector<std::string>> cut_at(std::string_view text,
                                               const std::vector<std::string>& words);

}  // namespace thimble::tools
