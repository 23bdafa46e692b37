#include "tools/cli/setup.hpp"

#include <unistd.h>

#include <algorithm>

#include "runtime/model/model.hpp"
#include "tools/util/format.hpp"
#include "tools/util/processors.hpp"

namespace thimble::tools {
namespace {

size_t draft_option(uint64_t tokens) {
  return tokens == 0 ? THIMBLE_NO_DRAFT : static_cast<size_t>(tokens);
}

uint32_t threads_to_run(const RuntimeFlags& flags, const HostedModel& model) {
  if (flags.threads != 0) return flags.threads;
  return std::min(thimble_default_threads(),
                  most_default_threads(model.inside().shape.hidden_size));
}

// With a blank line between them.
std::string followed_by(const std::string& document, const std::string& question) {
  return document + (document.ends_with('\n') ? "\n" : "\n\n") + question;
}

}  // namespace

std::unique_ptr<posix::Device> check_backend(const RuntimeFlags& flags) {
  if (std::ranges::count(kDeviceNames, flags.backend) > 0) {
    if (flags.lock) throw UsageError("--lock is not for a device, whose driver holds the arena");
    std::unique_ptr<posix::Device> device;
    check(open_device(flags.backend, flags.array_images, device),
          join("the ", flags.backend, " backend cannot be used"));
    return device;
  }
  check_cpu_backend(flags.backend);
  return nullptr;
}

uint32_t thread_count(const RuntimeFlags& flags) {
  return flags.threads != 0 ? flags.threads : thimble_default_threads();
}

std::optional<Fit> fit_of(const RuntimeFlags& flags) {
  if (flags.fit.empty()) return std::nullopt;
  return Fit{parse_byte_size(flags.fit), flags.context};
}

Setup::Setup(const RuntimeFlags& flags, Verify verify)
    : flags_(flags),
      device_(check_backend(flags)),
      arena_bytes_(flags.memory.empty() ? 0 : parse_byte_size(flags.memory)),
      model_(open_model(flags.model, flags.tokenizer, thread_count(flags), verify, fit_of(flags))),
      threads_(threads_to_run(flags, *model_)),
      settings_{{flags.kv, ""}},
      options_(threads_.options()) {
  std::string& layers = settings_[0].layers;
  for (const std::string& more : flags.kv_layers) layers += (layers.empty() ? "" : ",") + more;
  for (const std::string& more : flags.also) {
    const size_t space = std::min(more.find(' '), more.size());
    settings_.push_back({more.substr(0, space), more.substr(std::min(space + 1, more.size()))});
  }

  options_.context = flags.context;
  options_.batch = flags.batch;
  options_.step_work = flags.step_work;
  options_.sessions = flags.sessions;
  options_.cache_tokens = flags.cache_tokens;
  options_.checkpoints =
      flags.checkpoints == 0U ? THIMBLE_NO_CHECKPOINTS : flags.checkpoints.value_or(0);
  options_.draft = flags.draft ? draft_option(*flags.draft) : 0;
  options_.max_input_bytes = flags.max_input_bytes;
  options_.backend = device_ ? "auto" : flags_.backend.c_str();
  options_.device = device_.get();
  options_.warn = [](void*, const char* message) { warn(message); };
  for (const KvSetting& setting : settings_) {
    Plan plan;
    const Status status = model_->api().plan(setting.applied_to(options_), plan);
    if (!status.ok()) throw UsageError(explain(status));
  }
  options_ = settings_[0].applied_to(options_);
  // A short context plans no saved recent window, and a pin is of little use without one.
  if (flags.pins && !flags.checkpoints && model_->plan(options_).checkpoints == 0) {
    options_.checkpoints = 1;
  }
  const std::optional<Fit> fit = fit_of(flags);
  if (!fit && arena_bytes_ == 0) return;
  // A draft only saves time, so by default it gets what everything else has left.
  if (!flags.draft) options_.draft = THIMBLE_NO_DRAFT;
  if (fit) {
    fit_beside_file(fit->bytes);
  } else {
    fit_memory();
  }
  if (!flags.draft) fit_draft();
}

void Setup::fit_draft() {
  options_.draft = 0;
  for (Plan plan = model_->plan(options_); plan.arena_bytes > arena_bytes_ && plan.draft > 0;
       plan = model_->plan(options_)) {
    options_.draft = draft_option(plan.draft - 1);
  }
}

// The arena gets what the file leaves. Unless a KV setting was named, it is the least harmful that
// fits. But with no -c the context is shortened before the cache is made narrower than "auto".
void Setup::fit_beside_file(uint64_t total_bytes) {
  const Plan usual = model_->plan(options_);
  arena_bytes_ = total_bytes - std::min(total_bytes, usual.weights_bytes);
  const bool is_roomy = usual.arena_bytes <= arena_bytes_;
  if (flags_.kv == "auto" && (is_roomy || flags_.context != 0)) {
    std::vector<KvOffer> offers = kv_offers(*model_, options_);
    offers.insert(offers.begin(), kv_offer("auto", usual));
    settings_[0].kv = least_harmful_within(offers, arena_bytes_).setting;
    options_ = settings_[0].applied_to(options_);
  }

  Options least = options_;
  if (flags_.context == 0) least.context = 1;
  if (flags_.context != 0 && !flags_.checkpoints && !flags_.pins)
    least.checkpoints = THIMBLE_NO_CHECKPOINTS;
  if (const uint64_t needed = usual.weights_bytes + model_->plan(least).arena_bytes;
      needed > total_bytes) {
    fail("nothing fits in ", byte_size(total_bytes), ": ", model_->name(), " needs at least ",
         byte_size(needed), " (", needed, " bytes), of which the file is ",
         byte_size(usual.weights_bytes), ". `thimble pack --fit` makes a smaller file");
  }
  if (model_->plan(options_).arena_bytes > arena_bytes_) fit_memory();
  const Plan plan = model_->plan(options_);
  note(join("to fit in ", byte_size(total_bytes), ": a context of ", plan.context,
            ", with --kv-quant ", settings_[0].kv, " (", fixed(plan.kv_bits_per_value, 2),
            " bits a value)"));
}

// Checkpoints only save time, so they are given up, until the context that was asked for, or
// else the default one, fits. Only then is the context shortened. It is made longer than the
// default only with memory that all the default checkpoints have left over.
void Setup::fit_memory() {
  Plan plan = model_->plan(options_);
  const uint32_t usual = plan.checkpoints;
  // A pin cannot do without one.
  const uint32_t needed = flags_.pins ? 1 : 0;
  // Saved recent windows alone cost little context, and spare each request up to 511 tokens.
  const core::Shape& shape = model_->inside().shape;
  const bool are_cheap =
      flags_.context == 0 && shape.count(core::LayerKind::kAttention) == shape.layers;
  const uint32_t fewest = flags_.checkpoints || are_cheap ? usual : needed;
  while (plan.arena_bytes > arena_bytes_ && plan.checkpoints > fewest) {
    options_.checkpoints = plan.checkpoints == 1 ? THIMBLE_NO_CHECKPOINTS : plan.checkpoints - 1;
    plan = model_->plan(options_);
  }
  const bool fits_by_shedding = plan.checkpoints < usual && plan.arena_bytes <= arena_bytes_;
  if (flags_.context != 0 || fits_by_shedding) return;
  check(model_->api().longest_context(options_, arena_bytes_, options_.context));
}

std::optional<std::string> read_prompt(const PromptFlags& flags, LineEnds line_ends) {
  if (!flags.file) return flags.text;
  std::string text = read_text(*flags.file, line_ends);
  if (flags.text && is_blank(text)) fail(*flags.file, ": the file is blank");
  return flags.text ? followed_by(text, *flags.text) : text;
}

std::string require_prompt(PromptFlags flags, LineEnds line_ends) {
  const bool from_input = !flags.text && !flags.file;
  const bool is_piped = isatty(STDIN_FILENO) == 0;
  if (from_input && is_piped) flags.file = "-";
  if (flags.text && flags.follows_input && !flags.file && is_piped) {
    const std::string input = read_text("-", line_ends);
    return is_blank(input) ? *flags.text : followed_by(input, *flags.text);
  }
  std::string text = read_prompt(flags, line_ends).value_or("");
  if (from_input && text.empty())
    throw UsageError("give the text with -p TEXT or -f FILE, or pipe it in");
  return text;
}

std::optional<std::string> read_system_prompt(const PromptFlags& flags) {
  return flags.system_file ? read_document(*flags.system_file) : flags.system;
}

void check_request(const Status& status) {
  if (status.ok()) return;
  const char* help = "";
  if (status.status == THIMBLE_CONTEXT_FULL) help = "; shorten it or raise --ctx";
  if (status.status == THIMBLE_CACHE_FULL) help = "; raise --cache-tokens or --checkpoints";
  if (status.status == THIMBLE_INPUT_TOO_LONG) {
    help = "; it is too long for this context: shorten it, or raise --ctx or --max-input";
  }
  throw Failure(explain(status) + help, status.status);
}

}  // namespace thimble::tools
