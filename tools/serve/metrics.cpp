#include "tools/serve/metrics.hpp"

#include <sstream>
#include <string_view>
#include <vector>

namespace thimble::tools {
namespace {

class Exposition {
 public:
  using Samples = std::vector<std::pair<std::string, double>>;

  Exposition() { out_.precision(15); }

  void add(std::string_view name, std::string_view help, std::string_view label,
           const Samples& samples) {
    out_ << "# HELP thimble_" << name << ' ' << help << "\n# TYPE thimble_" << name
         << (name.ends_with("_total") ? " counter\n" : " gauge\n");
    for (const auto& [key, value] : samples) {
      out_ << "thimble_" << name;
      if (!label.empty()) out_ << '{' << label << "=\"" << key << "\"}";
      out_ << ' ' << value << '\n';
    }
  }
  void add(std::string_view name, std::string_view help, uint64_t value) {
    add(name, help, {}, {{"", value}});
  }

  [[nodiscard]] std::string text() const { return out_.str(); }

 private:
  std::ostringstream out_;
};

double speed_of(const Counters::Work& work) {
  return work.seconds > 0 ? static_cast<double>(work.tokens) / work.seconds : 0;
}

}  // namespace

std::string server_metrics(const Counters& counters) {
  Exposition out;
  Exposition::Samples samples;
  for (const auto& [status, count] : counters.responses)
    samples.emplace_back(std::to_string(status), count);
  out.add("http_responses_total", "Responses on any path.", "status", samples);
  out.add("questions_total", "Questions that were put to the documents.", "outcome",
          {{"answered", counters.answered}, {"declined", counters.declined}});
  out.add("wipes_total", "Visitors forgotten.", counters.wipes);
  return out.text();
}

std::string model_metrics(const Plan& plan, const PoolStats& pool, const Counters& counters) {
  const Counters& c = counters;
  Exposition out;
  out.add("arena_bytes", "The arena's size, which never changes.", plan.arena_bytes);
  out.add("arena_used_bytes", "All of it but the KV blocks that no running request holds.",
          plan.arena_bytes - plan.kv_bytes / pool.blocks * (pool.blocks - pool.blocks_in_use));
  out.add("kv_blocks", "Blocks of 32 tokens. One may be in several states.", "state",
          {{"arena", pool.blocks},
           {"in_use", pool.blocks_in_use},
           {"cached", pool.blocks_cached},
           {"pinned", pool.blocks_pinned},
           {"file", pool.file_blocks}});
  out.add("sessions", "Requests that can run at once.", plan.sessions);
  out.add("requests_running", "Requests that have a session.", c.running);
  out.add("requests_queued", "Requests that wait for one.", c.queued);
  out.add("requests_total", "Requests that were queued, by how they ended.", "outcome",
          {{"finished", c.finished}, {"failed", c.failed}, {"abandoned", c.abandoned}});

  out.add("prefix_hits_total", "Finished requests that reused cached tokens.", c.hits);
  out.add("reused_tokens_total", "Tokens taken from the prefix cache.", pool.reused_tokens);
  out.add("missed_tokens_total", "Cached tokens evaluated again for lack of a checkpoint.",
          c.missed_tokens);
  out.add("evicted_blocks_total", "Cached blocks given up for room.", pool.evicted_blocks);
  Exposition::Samples samples;
  for (thimble_refusal reason = THIMBLE_REFUSAL_CHECKSUM; reason < THIMBLE_REFUSAL_SLOTS;
       ++reason) {
    const std::string_view name = thimble_refusal_name(reason);
    if (name == "unknown" || reason == THIMBLE_REFUSAL_NO_CHECKPOINT) continue;
    samples.emplace_back(name, pool.refused_blocks[reason]);
  }
  out.add("refused_blocks_total", "Cached blocks that did not validate.", "reason", samples);

  out.add("generated_tokens_total", "Tokens drawn.", c.generated_tokens);
  out.add("evaluated_tokens_total", "Tokens that requests put through the model.", "phase",
          {{"prefill", c.prefill.tokens}, {"decode", c.decode.tokens}});
  out.add("evaluation_seconds_total", "The time that they took.", "phase",
          {{"prefill", c.prefill.seconds}, {"decode", c.decode.seconds}});
  out.add("tokens_per_second", "The mean speed since the start.", "phase",
          {{"prefill", speed_of(c.prefill)}, {"decode", speed_of(c.decode)}});
  return out.text();
}

}  // namespace thimble::tools
