// Finds the tags in HTML without building a tree, for what has to be done before it is parsed.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace thimble::tools::reading {

struct HtmlTag {
  size_t begin, end;  // from "<" to past ">", or to the end of the text if there is no ">"
  std::string name;   // in lower case
  std::string_view attributes;
  size_t attribute_count = 0;  // no fewer than there are
  bool is_end = false;         // </p>
  bool closes_itself = false;  // <br/>
};

// The first tag at or after `at`, outside comments.
std::optional<HtmlTag> next_tag(std::string_view html, size_t at);

// Whether the element never has content, as with <br>.
bool is_void_element(std::string_view name);

}  // namespace thimble::tools::reading
