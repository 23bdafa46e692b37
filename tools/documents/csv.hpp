// Values that are separated by commas, semicolons or tabs.
#pragma once

#include "tools/documents/tables.hpp"

namespace thimble::tools::reading {

// Without blank rows, or blank cells at the end of a row. `name` is for an error.
std::vector<CellRow> csv_rows(std::string_view text, const std::string& name);

}  // namespace thimble::tools::reading
