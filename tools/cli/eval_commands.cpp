// eval kl and eval needle.
#include <algorithm>
#include <iomanip>
#include <iostream>

#include "runtime/model/model.hpp"
#include "tools/cli/setup.hpp"
#include "tools/eval/needle.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"

namespace thimble::tools {
namespace {

json::object to_json(const KlResult& r) {
  return {{"kv_quant", r.setting.name()},
          {"kv_bits_per_value", r.bits_per_value},
          {"kl_mean", r.kl_mean},
          {"kl_p99", r.kl_p99},
          {"recall_kl", r.recall_kl},
          {"top1_agreement", r.top1_agreement},
          {"ppl", r.ppl},
          {"ppl_f16", r.ppl_f16},
          {"bits_per_byte", r.bits_per_byte},
          {"positions", r.positions}};
}

std::vector<std::vector<Token>> read_chunks(const Flags& flags, const Setup& setup) {
  const HostedModel& model = setup.model();
  const uint32_t asked = setup.options().context;
  const size_t size = asked != 0 ? asked : std::min(2048U, model.info().trained_context);
  if (size < 4) throw UsageError("a chunk needs a context of at least 4 tokens");
  const std::vector<Token> tokens = model.tokenize(require_prompt(flags.prompt, LineEnds::kUnix));
  const size_t count = std::min<size_t>(flags.eval.chunks, tokens.size() / size);
  if (count == 0) {
    fail("the text has ", tokens.size(), " tokens, fewer than one chunk of ", size,
         "; give more text or lower --ctx");
  }
  if (count < flags.eval.chunks)
    note(join("the text has only ", count, " chunks of ", size, " tokens"));
  std::vector<std::vector<Token>> chunks;
  chunks.reserve(count);
  for (size_t i = 0; i < count; ++i) chunks.push_back(cut_chunk(model, tokens, i * size, size));
  return chunks;
}

std::unique_ptr<HostedModel> open_reference(const Flags& flags, const HostedModel& model) {
  if (flags.eval.reference.empty()) return nullptr;
  auto reference = std::make_unique<HostedModel>(flags.eval.reference);
  const core::Vocabulary& theirs = reference->inside().vocabulary;
  const core::Vocabulary& ours = model.inside().vocabulary;
  if (!std::ranges::equal(theirs.starts, ours.starts) ||
      !std::ranges::equal(theirs.bytes, ours.bytes)) {
    fail(flags.eval.reference, " has another vocabulary, so its logits cannot be compared");
  }
  return reference;
}

// Turns the percentages into fractions.
std::vector<double> needle_depths(std::vector<double> depths) {
  if (depths.size() > kMaxNeedles)
    throw UsageError(join("a record holds at most ", kMaxNeedles, " needles"));
  if (depths.empty()) {
    for (int i = 0; i < 20; ++i) depths.push_back(2.5 + 5 * i);
  }
  if (depths.size() > 1 && std::ranges::max(depths) <= 1) {
    warn("--depths is in percent, so every needle lies in the first 1% of the record");
  }
  for (double& depth : depths) depth /= 100;
  std::ranges::sort(depths);
  return depths;
}

// How many trials found each needle.
std::vector<uint32_t> count_finds(const Setup& setup, const KvSetting& setting, uint32_t length,
                                  const std::vector<Haystack>& haystacks) {
  Options options = setting.applied_to(setup.options());
  options.context = length + kQuestionTokens;
  if (setting.name() == "f16") options.device = nullptr;  // the yardstick is the CPU's
  const HostedSession hosted(setup.model(), options);
  std::vector<uint32_t> finds(haystacks[0].needles.size());
  for (const Haystack& haystack : haystacks) {
    const std::vector<bool> found = find_needles(hosted, haystack);
    for (size_t i = 0; i < finds.size(); ++i) finds[i] += found[i] ? 1U : 0U;
  }
  return finds;
}

}  // namespace

void eval_kl_command(const Flags& flags) {
  const Setup setup(flags.runtime);
  const auto chunks = read_chunks(flags, setup);
  const auto reference = open_reference(flags, setup.model());
  const auto results =
      measure_kl(setup.model(), setup.options(), setup.settings(), chunks, reference.get());
  Table table = {{"--kv-quant", "bits", "mean KL", "99% KL", "recall KL", "same top", "perplexity",
                  "with f16", "change"}};
  json::array also;
  for (const KlResult& r : results) {
    table.push_back(
        {r.setting.name(), fixed(r.bits_per_value, 2), fixed(r.kl_mean, 5), fixed(r.kl_p99, 4),
         fixed(r.recall_kl, 5), fixed(100 * r.top1_agreement, 1) + '%', fixed(r.ppl, 3),
         fixed(r.ppl_f16, 3),
         join(std::showpos, std::fixed, std::setprecision(2), 100 * (r.ppl / r.ppl_f16 - 1), '%')});
    if (&r != results.data()) also.push_back(to_json(r));
  }
  if (flags.json) {
    json::object out = to_json(results[0]);
    out.insert({{"chunks", chunks.size()}, {"ctx", chunks[0].size()}, {"also", also}});
    print_json(out);
    return;
  }
  std::cout << "the second halves of " << chunks.size() << " chunks of " << chunks[0].size()
            << " tokens\n";
  print_table(table);
}

void eval_needle_command(const Flags& flags) {
  const std::vector<double> depths = needle_depths(flags.eval.depths);
  const Setup setup(flags.runtime);
  const uint32_t context = setup.model().plan(setup.options()).context;
  std::vector<uint32_t> lengths = flags.eval.lengths;
  if (lengths.empty()) lengths = {std::min(7680U, context - std::min(context, kQuestionTokens))};
  std::vector<KvSetting> settings = setup.settings();
  if (std::ranges::none_of(settings, [](const KvSetting& s) { return s.name() == "f16"; })) {
    settings.push_back({"f16", ""});
  }

  Table table = {{"tokens", "depth"}};
  for (const KvSetting& setting : settings) table[0].push_back(setting.name());
  json::array results;
  for (const uint32_t length : lengths) {
    std::vector<Haystack> haystacks;
    haystacks.reserve(flags.eval.trials);
    for (uint32_t trial = 0; trial < flags.eval.trials; ++trial) {
      haystacks.push_back(make_haystack(setup.model(), length, depths, trial));
    }
    const size_t first_row = table.size();
    for (const double depth : depths) table.push_back({join(length), fixed(100 * depth, 1) + '%'});
    table.push_back({join(length), "all"});
    for (const KvSetting& setting : settings) {
      const std::vector<uint32_t> finds = count_finds(setup, setting, length, haystacks);
      uint32_t total = 0;
      for (size_t i = 0; i < finds.size(); ++i) {
        table[first_row + i].push_back(join(finds[i], '/', haystacks.size()));
        total += finds[i];
      }
      table.back().push_back(join(total, '/', haystacks.size() * depths.size()));
      results.push_back({{"kv_quant", setting.name()},
                         {"tokens", length},
                         {"found", total},
                         {"needles", haystacks.size() * depths.size()},
                         {"found_by_depth", json::array(finds.begin(), finds.end())}});
    }
  }
  if (flags.json) {
    print_json({{"depths", json::array(depths.begin(), depths.end())},
                {"trials", flags.eval.trials},
                {"results", results}});
  } else {
    print_table(table);
  }
}

}  // namespace thimble::tools
