// Turns the operator's flags into what the page reads as /kiosk.json.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/util/json.hpp"

namespace thimble::tools {

struct PageFlags {
  std::optional<std::string> title;
  std::vector<std::string> suggestions;
  double reset_seconds = 90;
  std::string language;
  std::string words_file;
  std::vector<std::string> key_rows;
  uint32_t text_percent = 100;
  std::string logo_file;
  std::string colour = "#0d5c63";
};

// Without --language, the page is in `default_language`, an ISO 639-1 code, if that is built in,
// and otherwise in English. Throws if a flag, or a file that it names, cannot be used.
json::object page_settings(const PageFlags& flags, std::string_view default_language);

}  // namespace thimble::tools
