// The files of tools/serve/page, which the build puts into the binary.
#pragma once

#include <span>
#include <string_view>

namespace thimble::tools {

struct PageFile {
  std::string_view path;  // where it is served
  std::string_view type;
  std::string_view text;
};

extern const std::span<const PageFile> kPageFiles;

// The text of languages.json: each built-in language's keys and words.
extern const std::string_view kPageLanguages;

}  // namespace thimble::tools
