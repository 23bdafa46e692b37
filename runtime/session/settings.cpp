#include "runtime/session/settings.hpp"

#include <algorithm>

#include "runtime/forward/device.hpp"
#include "runtime/kv/block.hpp"
#include "runtime/kv/kv_setting.hpp"

namespace thimble::core {
namespace {

constexpr uint32_t kMaxCacheTokens = 1U << 24U;

// 0 stands for the default.
Status choose(uint64_t asked, uint64_t standard, uint32_t most, const char* too_large,
              uint32_t& chosen) {
  const uint64_t value = asked == 0 ? standard : asked;
  if (value > most) return {THIMBLE_INVALID_ARGUMENT, too_large, value, most};
  chosen = static_cast<uint32_t>(value);
  return {};
}

}  // namespace

Status Settings::resolve(const Model& model, const thimble_options& options) {
  tasks = {1, options.run_tasks, options.run_tasks_user};
  trace = {options.trace, options.trace_user};
  device = options.device == nullptr ? nullptr : options.device->accelerator;
  THIMBLE_TRY(choose(options.context, model.default_context(), kMaxContext,
                     "the context is longer than Thimble supports", context));
  THIMBLE_TRY(choose(options.batch, 32, 4096, "the batch is larger than Thimble supports", batch));
  batch = std::min(batch, context);
  if (options.draft != THIMBLE_NO_DRAFT) {
    THIMBLE_TRY(choose(options.draft, 7, THIMBLE_MAX_DRAFT,
                       "the draft is longer than Thimble supports", draft));
    draft = std::min(draft, batch - 1);
  }
  step_work = options.step_work;
  if (step_work > 0) {
    if (device != nullptr)
      return {THIMBLE_UNSUPPORTED, "a device's work cannot be cut by step_work"};
    draft = 0;
  }
  THIMBLE_TRY(choose(options.threads, 1, 256, "there are more threads than Thimble supports",
                     tasks.threads));
  THIMBLE_TRY(
      choose(options.sessions, 1, 1024, "there are more sessions than Thimble supports", sessions));
  THIMBLE_TRY(choose(options.max_input_bytes, uint64_t{8} * context, 1U << 28U,
                     "max_input_bytes is larger than Thimble supports", max_input_bytes));
  uint32_t tokens = 0;
  THIMBLE_TRY(choose(options.cache_tokens, uint64_t{sessions} * round_up(context, kBlockTokens),
                     kMaxCacheTokens, "the KV cache has more tokens than Thimble supports",
                     tokens));
  cache = {.blocks = ceil_div(tokens, kBlockTokens)};
  THIMBLE_TRY(choose(options.file_tokens, std::max<uint32_t>(131072, 2 * tokens),
                     2 * kMaxCacheTokens, "file_tokens is larger than Thimble supports", tokens));
  cache.file_records = ceil_div(tokens, kBlockTokens);
  THIMBLE_TRY(parse_kv_setting(model, options.kv == nullptr ? "auto" : options.kv,
                               options.kv_layers == nullptr ? "" : options.kv_layers, widths));
  const bool has_other_layers = model.shape.count(LayerKind::kAttention) < model.shape.layers;
  if (!has_other_layers && !widths.has_bands()) return {};

  uint32_t usual = 2 * sessions + 1;
  // A saved recent window only spares the tokens since the last resume point. In a short context
  // it would take more memory than the narrow blocks save.
  if (!has_other_layers) usual = std::min(usual, sessions * (context / kResumeTokens));
  // The same goes for those in a recurrent model's checkpoints, but its pins cannot do without one.
  if (has_other_layers && !model.shape.has(LayerKind::kWindow) && widths.has_bands()) {
    usual = std::min(usual, sessions * std::max<uint32_t>(2 * context / kResumeTokens, 1));
  }
  if (options.checkpoints != THIMBLE_NO_CHECKPOINTS) {
    THIMBLE_TRY(choose(options.checkpoints, usual, 4096,
                       "there are more checkpoints than Thimble supports", cache.checkpoints));
  }
  cache.states = sessions + cache.checkpoints;
  cache.file_records += cache.states;
  return {};
}

}  // namespace thimble::core
