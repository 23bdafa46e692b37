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

// The files that the flags name are read once, since they may be pipes.
class PageSettings {
 public:
  // Without --language, the page is in English. Throws if a flag, or a file that it names, cannot
  // be used.
  explicit PageSettings(PageFlags flags);

  // Changes to the language of this ISO 639-1 code, if it is built in and there is no --language.
  void prefer_language(std::string_view code);

  [[nodiscard]] const json::object& fields() const { return fields_; }

 private:
  void set_language(std::string_view code);

  PageFlags flags_;
  JsonDocument languages_;
  std::optional<JsonDocument> own_words_;
  json::object fields_;
};

}  // namespace thimble::tools
