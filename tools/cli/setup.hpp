// Turns the common flags into a model, threads and options.
#pragma once

#include <memory>
#include <optional>

#include "tools/cli/flags.hpp"
#include "tools/cli/library.hpp"
#include "tools/eval/kl.hpp"
#include "tools/pack/fit.hpp"
#include "tools/util/hosted.hpp"

namespace thimble::tools {

uint32_t thread_count(const RuntimeFlags& flags);
std::optional<Fit> fit_of(const RuntimeFlags& flags);
// Throws unless --backend runs here. Returns the device, if it is one.
std::unique_ptr<posix::Device> check_backend(const RuntimeFlags& flags);

inline RuntimeFlags for_pinning(RuntimeFlags flags) {
  flags.pins = true;
  return flags;
}

class Setup {
 public:
  explicit Setup(const RuntimeFlags& flags, Verify verify = Verify::kAll);
  Setup(const Setup&) = delete;
  Setup& operator=(const Setup&) = delete;

  [[nodiscard]] const HostedModel& model() const { return *model_; }
  [[nodiscard]] const Options& options() const { return options_; }
  // The setting of --kv-quant and --kv-layer, and then those of --also.
  [[nodiscard]] const std::vector<KvSetting>& settings() const { return settings_; }
  // 0 unless --memory or --fit was given.
  [[nodiscard]] uint64_t arena_bytes() const { return arena_bytes_; }

  // `options` start as those above, and may gain others, such as a `trace`.
  [[nodiscard]] HostedSession session(const Options& options) const {
    return {*model_, options, arena_bytes_, flags_.lock};
  }

 private:
  void fit_beside_file(uint64_t total_bytes);
  void fit_memory();
  void fit_draft();

  RuntimeFlags flags_;
  std::unique_ptr<posix::Device> device_;  // for planning: each session opens its own
  uint64_t arena_bytes_;
  std::unique_ptr<HostedModel> model_;
  Threads threads_;
  std::vector<KvSetting> settings_;
  Options options_;
};

// The text of -f and -p, if either was given.
std::optional<std::string> read_prompt(const PromptFlags& flags, LineEnds line_ends);
// The same, or else standard input if that is not a terminal. A PROMPT follows that input.
std::string require_prompt(PromptFlags flags, LineEnds line_ends);
std::optional<std::string> read_system_prompt(const PromptFlags& flags);

// Throws as `check` does, and adds the flag that would help.
void check_request(const Status& status);

}  // namespace thimble::tools
