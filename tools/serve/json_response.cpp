#include "tools/serve/json_response.hpp"

#include <random>

#include "tools/util/format.hpp"

namespace thimble::tools {

HttpResponse json_response(const json::value& body, unsigned status) {
  constexpr const char* kRetrySeconds = "1";
  HttpResponse response{status, "application/json", json_text(body) + '\n'};
  if (status == 503) response.headers.emplace_back("Retry-After", kRetrySeconds);
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

json::object error_body(const ApiError& error) {
  json::value param;
  if (!error.param.empty()) param = error.param;
  json::object body;
  body["error"] =
      json::object{{"message", error.what()},
                   {"type", error.status >= 500 ? "server_error" : "invalid_request_error"},
                   {"param", param},
                   {"code", error.code}};
  return body;
}

HttpResponse error_response(const ApiError& error) {
  return json_response(error_body(error), error.status);
}

std::string new_id(const char* prefix) {
  std::random_device random;
  return prefix + hex(uint64_t{random()} << 32U | random(), 16);
}

}  // namespace thimble::tools
