// What --documents stands for: an index, or files and folders that are indexed into the cache.
#pragma once

#include <stop_token>

#include "tools/cli/flags.hpp"
#include "tools/index/hosted_index.hpp"

namespace thimble::tools {

// Whether the paths are one file that is, or is meant to be, an index.
bool names_an_index(const DocumentFlags& flags);

// `options` are the encoders'. A request on `stop` ends the work with a Failure.
std::unique_ptr<HostedIndex> make_index(const DocumentFlags& flags, const Options& options);
std::unique_ptr<HostedIndex> open_documents(const DocumentFlags& flags, const Options& options,
                                            const std::stop_token& stop = {});

}  // namespace thimble::tools
