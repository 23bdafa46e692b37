// Downloads a model's main branch into Hugging Face's own cache, in its layout, so that Thimble and
// the Python libraries share one copy. A file gets its name only when it matches its hash.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tools/util/files.hpp"

namespace thimble::tools {

// Whether it has the form "owner/name".
bool is_repository_name(std::string_view name);

// The folder that has whatever is cached of the model, with nothing verified.
std::optional<Path> cached_snapshot(const std::string& repository);

// The folder with the model's files. Those that are cached are verified, and fetched again if they
// fail. It uses no network if all is well, and throws a NetworkFailure for a fault that may pass.
Path download_model(const std::string& repository);

// For a model that has been downloaded: asks once more for any optional file that is not known to
// be absent, and leaves it at that if the hub does not answer.
void fetch_missed_files(const std::string& repository);

}  // namespace thimble::tools
