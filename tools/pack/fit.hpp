// Shares one budget of memory between a model's file and its arena.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/draft/draft.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

struct Fit {
  uint64_t bytes = 0;
  uint32_t context = 0;  // 0 is kFitContext, or the trained context if that is shorter
};

inline constexpr uint32_t kFitContext = 2048;

// The options that a fitted file is planned with. They have as many threads as the command ever
// takes by default, so that the file is the same wherever it is packed.
Options fitting_options(const Draft& draft, const Fit& fit);

struct KvOffer {
  std::string setting;
  uint64_t arena_bytes;
  double kl;  // as KvQuality::worse_kl has it; if it is unknown, a guess that is far too high
};

KvOffer kv_offer(std::string setting, const Plan& plan);
// Every compressed KV setting that is worth a look, from the smallest arena.
std::vector<KvOffer> kv_offers(const HostedModel& model, const Options& options);

// `harm` gives nothing for an offer that does not fit. Of equals the first is taken, and if none
// fits, the smallest.
KvOffer least_harmful(const std::vector<KvOffer>& offers,
                      const std::function<std::optional<double>(const KvOffer&)>& harm);
KvOffer least_harmful_within(const std::vector<KvOffer>& offers, uint64_t arena_bytes);

// Throws unless the smallest arena fits beside a file of this size, and says what would.
// `weight_bits` is that file's, for the advice.
void check_fit(Draft& draft, const Fit& fit, uint64_t least_file_bytes, double weight_bits);

}  // namespace thimble::tools
