#include "runtime/session/plan.hpp"

#include <bit>
#include <utility>

#include "runtime/base/choose_backend.hpp"
#include "runtime/forward/device.hpp"
#include "runtime/forward/device_decoder.hpp"
#include "runtime/kv/kv_quality.hpp"
#include "runtime/session/step_work.hpp"

namespace thimble::core {
namespace {

bool is_aligned(const void* buffer) {
  return std::bit_cast<uintptr_t>(buffer) % THIMBLE_ARENA_ALIGNMENT == 0;
}

Status check_memory(const thimble_memory& memory, const thimble_plan& plan) {
  const uint64_t needed = plan.arena_bytes - (memory.kv != nullptr ? plan.kv_bytes : 0);
  if (memory.arena_bytes < needed) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the arena has too few bytes", needed, memory.arena_bytes};
  }
  if (memory.kv != nullptr && memory.kv_bytes < plan.kv_bytes) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the KV buffer has too few bytes", plan.kv_bytes,
            memory.kv_bytes};
  }
  if (memory.arena == nullptr || !is_aligned(memory.arena) || !is_aligned(memory.kv)) {
    return invalid("the arena and the KV buffer must be aligned to 64 bytes");
  }
  return {};
}

Status check_reserved(const thimble_device& device, const DeviceNeeds& needs,
                      const thimble_memory& memory) {
  if (device.memory.arena.empty() || memory.arena != device.memory.arena.data() ||
      memory.kv != device.memory.kv.data() || device.needs_hash != hash_of(needs)) {
    return invalid("with a device, take the memory from thimble_device_reserve, for these options");
  }
  return to_status(device.accelerator->settle());
}

// Shortens the default draft until its rows of logits take little memory: an eightieth of the
// arena, or an eighth of the KV cache up to half a MiB. A file that was fitted to a size has none
// to spare, and gets only the rows that lie in memory which a pass has finished with.
void shorten_default_draft(const Model& model, Settings& settings) {
  constexpr uint64_t kHalfMebibyte = uint64_t{1} << 19U;
  const uint32_t wanted = std::exchange(settings.draft, 0);
  thimble_plan sizes{};
  Pool::measure(model, settings, sizes);
  uint64_t most_bytes = sizes.arena_bytes;
  if (!model.is_fitted()) {
    most_bytes += std::max(sizes.arena_bytes / 80, std::min(kHalfMebibyte, sizes.kv_bytes / 8));
  }
  for (settings.draft = wanted; settings.draft > 0; --settings.draft) {
    Pool::measure(model, settings, sizes);
    if (sizes.arena_bytes <= most_bytes) return;
  }
}

}  // namespace

Status Plan::make(const Model& model, const thimble_options& options) {
  model_ = &model;
  THIMBLE_TRY(settings_.resolve(model, options));
  const StepWork work(model, settings_);
  THIMBLE_TRY(work.fit_batch(settings_.batch));
  if (options.draft == 0) shorten_default_draft(model, settings_);
  Pool::measure(model, settings_, sizes_);
  sizes_.weights_bytes = model.file.size();
  sizes_.table_bytes = model.per_layer_records().bytes();
  sizes_.context = settings_.context;
  sizes_.batch = settings_.batch;
  sizes_.draft = settings_.draft;
  sizes_.step_work = work.of_longest_step();
  sizes_.token_work = work.of_token();
  sizes_.threads = settings_.tasks.threads;
  sizes_.sessions = settings_.sessions;
  sizes_.checkpoints = settings_.cache.checkpoints;
  sizes_.cache_tokens = settings_.cache.blocks * kBlockTokens;
  sizes_.max_input_bytes = settings_.max_input_bytes;
  sizes_.kv_bits_per_value = settings_.widths.bits_per_value(model, settings_.context);
  const KvQuality quality = assess(model, settings_.widths);
  sizes_.kv_kl = static_cast<double>(quality.kl);
  sizes_.kv_recall_kl = static_cast<double>(quality.recall_kl);
  sizes_.kv_kl_measured = quality.measured;
  write_warning(model, quality, sizes_.kv_warning);
  sizes_.weights_kl = static_cast<double>(model.weights_kl());
  write_weights_warning(model, sizes_.weights_warning);

  if (settings_.device == nullptr) return {};
  THIMBLE_TRY(check_for_device(model.shape));
  for (uint32_t layer = 0; layer < model.shape.layers; ++layer) {
    const bool is_offloaded = model.shape.kinds[layer] == LayerKind::kAttention;
    device_widths_[layer] = is_offloaded ? settings_.widths.layers[layer] : kNoWidths;
  }
  sizes_.device_bytes = settings_.device->working_bytes(device_needs());
  return {};
}

DeviceNeeds Plan::device_needs() const {
  const Shape& shape = model_->shape;
  const LayerShape layer = shape.first_of(LayerKind::kAttention);
  const bool reads_weights = evaluates_whole(settings_.device, *model_);
  return {.layers = shape.layers,
          .heads = layer.heads,
          .kv_heads = layer.kv_heads,
          .head_size = layer.head_size,
          .hidden_size = shape.hidden_size,
          .ffn_size = layer.ffn_size,
          .vocabulary = shape.vocabulary,
          .context = settings_.context,
          .batch = settings_.batch,
          .widths = std::span(device_widths_).first(shape.layers),
          .arena_bytes = sizes_.arena_bytes - sizes_.kv_bytes,
          .kv_bytes = sizes_.kv_bytes,
          .weights = reads_weights ? model_->file : std::span<const std::byte>()};
}

Status Plan::create_pool(const thimble_options& options, const thimble_memory& memory,
                         Pool*& pool) const {
  if (options.device != nullptr) {
    THIMBLE_TRY(check_reserved(*options.device, device_needs(), memory));
  }
  THIMBLE_TRY(check_memory(memory, sizes_));
  if (!model_->verified()) return invalid("the model is not verified: call thimble_model_verify");
  if (sizes_.threads > 1 && options.run_tasks == nullptr) {
    return invalid("more than one thread needs the run_tasks callback");
  }
  const Backend* backend = nullptr;
  THIMBLE_TRY(choose_backend(options.backend, backend));

  auto* arena = static_cast<std::byte*>(memory.arena);
  auto* kv = memory.kv != nullptr ? static_cast<std::byte*>(memory.kv)
                                  : arena + (sizes_.arena_bytes - sizes_.kv_bytes);
  pool = Pool::create(*model_, settings_, *backend, arena, kv);

  if (options.warn == nullptr) return {};
  for (const char* warning : {sizes_.weights_warning, sizes_.kv_warning}) {
    if (warning[0] != '\0') options.warn(options.warn_user, warning);
  }
  if (settings_.context > model_->shape.trained_context) {
    options.warn(options.warn_user, "the context is longer than the model was trained for");
  }
  return {};
}

Status longest_context(const Model& model, thimble_options options, uint64_t arena_bytes,
                       uint32_t& context) {
  Plan plan;
  options.context = 1;
  THIMBLE_TRY(plan.make(model, options));
  if (plan.sizes().arena_bytes > arena_bytes) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the arena has too few bytes for any context",
            plan.sizes().arena_bytes, arena_bytes};
  }
  context = 1;
  uint32_t too_long = model.shape.trained_context + 1;
  while (context + 1 < too_long) {
    options.context = context + (too_long - context) / 2;
    if (plan.make(model, options).ok() && plan.sizes().arena_bytes <= arena_bytes) {
      context = options.context;
    } else {
      too_long = options.context;
    }
  }
  return {};
}

}  // namespace thimble::core
