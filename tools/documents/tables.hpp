// Writes a table as rows that can each be read alone:
//
//   Day: Monday; Opens: 9:00; Closes: 17:00      under a header
//   Monday: 9 to 5                               with none
#pragma once

#include <string>
#include <vector>

#include "tools/documents/blocks.hpp"

namespace thimble::tools::reading {

struct Cell {
  std::string text;  // one clean line
  bool is_header = false;
  size_t columns = 1, rows = 1;  // that it spans
};

using CellRow = std::vector<Cell>;

// A cell alone that spans several columns, or stands above the header, leads in the rows below it.
Blocks table_blocks(const std::vector<CellRow>& rows);

}  // namespace thimble::tools::reading
