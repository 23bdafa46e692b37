// From passages and one or two encoders to the bytes of an index.
#pragma once

#include <stop_token>

#include "tools/documents/passages.hpp"
#include "tools/encoder/hosted_encoder.hpp"

namespace thimble::tools {

struct IndexSettings {
  float threshold = 0;
  std::string language;
  uint64_t recipe = 0;
  uint64_t most_bytes = 0;  // of an index with no reranker; 0 for any size
  Options options;          // for the embedding model
  std::stop_token stop;     // a request on it ends the work with a Failure
};

// `reranker` may be null.
posix::Mapping build_index(std::span<const Passage> passages, const HostedEncoder& embedder,
                           const HostedEncoder* reranker, const IndexSettings& settings);

}  // namespace thimble::tools
