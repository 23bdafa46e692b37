// Turns the body of an OpenAI request into what the runtime is to do.
#pragma once

#include "tools/serve/http.hpp"
#include "tools/serve/task.hpp"

namespace thimble::tools {

// Throws an ApiError that names the parameter.
Task read_request(Api api, const HttpRequest& request, const Offer& offer);

// The runtime reads 0 as "off", but a user who asks for no probability mass means the best token.
float runtime_top_p(float asked);
uint64_t random_seed();

}  // namespace thimble::tools
