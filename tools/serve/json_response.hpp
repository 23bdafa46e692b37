// Bodies and errors in OpenAI's shapes.
#pragma once

#include "tools/serve/http.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {

HttpResponse json_response(const json::value& body, unsigned status = 200);
json::object error_body(const ApiError& error);
HttpResponse error_response(const ApiError& error);

// A random name for a response or a part of one.
std::string new_id(const char* prefix);

}  // namespace thimble::tools
