// What a client is told when the runtime refuses its request, or cannot go on with it.
#pragma once

#include "tools/serve/http.hpp"
#include "tools/serve/task.hpp"

namespace thimble::tools {

ApiError model_changed();
// `input` is the parameter that may have been too long.
ApiError error_of(thimble_status status, const std::string& message, const char* input);
ApiError error_of_step(const Status& status, const Task& task);
// A prompt that does not fit is told what would help. The session is used to find that out.
ApiError error_of_start(const Status& status, const Task& task, const Session& session);

}  // namespace thimble::tools
