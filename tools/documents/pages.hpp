// Undoes what pages did to a text, such as one that pdftotext wrote. A form feed ends a page.
#pragma once

#include <string_view>
#include <vector>

namespace thimble::tools::reading {

// The lines of `text`, without the pages' numbers and with a running header or footer only once.
// A sentence goes on over a page's end. Text with no form feed keeps all its lines.
std::vector<std::string_view> lines_of_pages(std::string_view text);

}  // namespace thimble::tools::reading
