// Which languages documents are in.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/documents/passages.hpp"

namespace thimble::tools {

struct LanguageShare {
  std::string code;  // ISO 639-1, where there is one
  std::string name;  // in English
  double share;      // of all the passages' bytes
};

// The largest first. Text whose language is not certain counts for none, so the shares may add up
// to less than 1 and the result may be empty.
std::vector<LanguageShare> languages_of(std::span<const Passage> passages);

}  // namespace thimble::tools
