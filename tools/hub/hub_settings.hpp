// The environment variables of huggingface_hub, read as it reads them.
#pragma once

#include <optional>
#include <string>

#include "tools/util/files.hpp"

namespace thimble::tools {

struct HubSettings {
  HubSettings();

  std::string endpoint;  // with no slash at its end
  Path cache;
  bool is_offline;
  std::optional<std::string> token;
  std::string token_source;  // the variable or the file that has the token, or else could
  // How long a server may stay silent, before a file's headers and during its content.
  long headers_timeout_seconds;
  long content_timeout_seconds;
};

}  // namespace thimble::tools
