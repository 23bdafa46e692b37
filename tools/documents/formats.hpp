// The reader of each format. `text` is valid UTF-8 with Unix line ends. `name` is the file's, for
// messages.
#pragma once

#include <string>
#include <string_view>

#include "tools/documents/blocks.hpp"

namespace thimble::tools::reading {

using Reader = Blocks (*)(std::string_view text, const std::string& name);

Blocks read_plain_text(std::string_view text, const std::string& name);
Blocks read_markdown(std::string_view text, const std::string& name);
Blocks read_html(std::string_view text, const std::string& name);
Blocks read_csv(std::string_view text, const std::string& name);

// For HTML that was made from Markdown, where a line's end in a paragraph may be meant as one.
Blocks read_rendered_markdown(std::string_view html, const std::string& name);

}  // namespace thimble::tools::reading
