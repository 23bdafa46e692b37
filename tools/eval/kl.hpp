// KL divergence of KV settings from an f16 cache on the same weights, through the real runtime.
//
// As in llama-perplexity, the text is cut into chunks, each is evaluated from an empty context, and
// its second half is scored. All settings advance together, so only one batch of logits is kept.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tools/util/hosted.hpp"

namespace thimble::tools {

struct KvSetting {
  std::string kv;
  std::string layers;

  [[nodiscard]] Options applied_to(Options options) const {
    options.kv = kv.c_str();
    options.kv_layers = layers.c_str();
    return options;
  }
  [[nodiscard]] std::string name() const { return layers.empty() ? kv : kv + ' ' + layers; }
};

struct RowComparison {
  double kl = 0;  // in nats, as are the next two
  double reference_loss = 0;
  double loss = 0;
  bool same_top = false;
};

RowComparison compare_logits(std::span<const float> reference, std::span<const float> logits,
                             Token next);

struct KlResult {
  KvSetting setting;
  double bits_per_value = 0;
  size_t positions = 0;
  double kl_mean = 0;
  double kl_p99 = 0;
  double top1_agreement = 0;
  double ppl = 0;
  double ppl_f16 = 0;
  double bits_per_byte = 0;  // unlike perplexity, it can be compared between vocabularies
  double recall_kl = 0;      // the mean on the texts of recall.hpp
};

// The chunks are equally long, and have at least 4 tokens. `options` gives threads, batch and
// backend. The f16 cache that they are compared with is never on a device. Far recall is
// scored on a text that is made from each chunk. A `reference_model` is another model with the same
// vocabulary, such as the same one with f16 weights, and runs with that f16 cache.
std::vector<KlResult> measure_kl(const HostedModel& model, Options options,
                                 std::span<const KvSetting> settings,
                                 std::span<const std::vector<Token>> chunks,
                                 const HostedModel* reference_model = nullptr);

// Of that, in Forecast's unit, for chunks with this many tokens in all.
double cost_of_kl(size_t tokens, size_t settings);

// `size` tokens from `first`. The model's BOS, if it has one, replaces the first of them.
std::vector<Token> cut_chunk(const HostedModel& model, std::span<const Token> tokens, size_t first,
                             size_t size);

}  // namespace thimble::tools
