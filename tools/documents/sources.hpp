// Finds the documents that files and folders hold.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/documents/formats.hpp"
#include "tools/util/files.hpp"

namespace thimble::tools::reading {

struct SourceFile {
  Path path;
  std::string name;  // for visitors: clean, relative and unlike any other's
  Reader reader;
};

// Each file once, in the order of `paths` and by name within a folder. One note sums up the files
// that are not documents. PDF and office files are refused together, each with the command that
// converts it, unless a document with the same stem was found beside them.
std::vector<SourceFile> find_sources(std::span<const Path> paths);

}  // namespace thimble::tools::reading
