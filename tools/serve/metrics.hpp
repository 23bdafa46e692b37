// What the server counts, and its Prometheus text. None of it says anything of a prompt's content.
#pragma once

#include <map>
#include <string>

#include "runtime/thimble.hpp"

namespace thimble::tools {

struct Counters {
  struct Work {
    uint64_t tokens = 0;
    double seconds = 0;
  };

  std::map<unsigned, uint64_t> responses;  // by HTTP status
  uint64_t running = 0;
  uint64_t queued = 0;
  uint64_t finished = 0;
  uint64_t failed = 0;
  uint64_t abandoned = 0;
  uint64_t hits = 0;  // finished requests that reused a prefix
  uint64_t generated_tokens = 0;
  uint64_t missed_tokens = 0;
  uint64_t wipes = 0;
  uint64_t answered = 0;  // from documents
  uint64_t declined = 0;
  Work prefill, decode;
};

// Those of any server, and those of one with a language model.
std::string server_metrics(const Counters& counters);
std::string model_metrics(const Plan& plan, const PoolStats& pool, const Counters& counters);

}  // namespace thimble::tools
