#include "tools/hub/hub_settings.hpp"

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <cctype>
#include <cstdlib>

namespace thimble::tools {
namespace {

std::optional<std::string> first_set(const char* name, const char* older_name) {
  const auto value = environment(name);
  return value ? value : environment(older_name);
}

bool is_true(const std::optional<std::string>& value) {
  const std::string word = boost::to_upper_copy(value.value_or(""));
  return word == "1" || word == "ON" || word == "YES" || word == "TRUE";
}

// Replaces a leading ~, and $NAME or ${NAME} if that is set. A shell does not within quotes, and
// nor does a systemd unit or a Dockerfile.
Path expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, home_folder().string());
  const auto ends_name = [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; };
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    const std::string rest = path.substr(at + 1 + braces);
    const std::string name(rest.begin(), std::ranges::find_if(rest, ends_name));
    const char* value =
        braces == 0 || rest[name.size()] == '}' ? std::getenv(name.c_str()) : nullptr;
    if (value != nullptr) path.replace(at, 1 + name.size() + 2 * braces, value);
    at += value != nullptr ? std::string_view(value).size() : 1;
  }
  return path;
}

long timeout_seconds(const char* name) {
  constexpr long kUsual = 10;
  constexpr long kLongest = 86400;
  const long seconds = std::strtol(environment(name).value_or("").c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, kLongest) : kUsual;
}

}  // namespace

HubSettings::HubSettings()
    : endpoint(environment("HF_ENDPOINT").value_or("https://huggingface.co")),
      is_offline(is_true(first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"))),
      token(first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")),
      token_source("HF_TOKEN"),
      headers_timeout_seconds(timeout_seconds("HF_HUB_ETAG_TIMEOUT")),
      content_timeout_seconds(timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT")) {
  while (endpoint.ends_with('/')) endpoint.pop_back();
  const auto stated_home = environment("HF_HOME");
  const Path home =
      expanded(stated_home ? *stated_home : user_cache_folder().string() + "/huggingface");
  cache = expanded(first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE").value_or(home / "hub"));

  const Path token_file = expanded(environment("HF_TOKEN_PATH").value_or(home / "token"));
  if (!token && std::filesystem::is_regular_file(token_file)) {
    token = read_text(token_file, LineEnds::kKeep);
    token_source = token_file.string();
  }
  if (token) std::erase_if(*token, [](unsigned char c) { return std::isspace(c) != 0; });
  if (token == "" || is_true(environment("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) token.reset();
}

}  // namespace thimble::tools
