#include "runtime/session/pool.hpp"

#include <bit>
#include <new>

#include "backends/known_answer.hpp"
#include "backends/vector_ops.hpp"
#include "codecs/checksum.hpp"
#include "runtime/kv/kv_quality.hpp"
#include "runtime/model/decoder_job.hpp"

namespace thimble::core {
namespace {

constexpr std::array kRotaryKinds = {LayerKind::kAttention, LayerKind::kWindow};
constexpr size_t kSessionBytes = planned_bytes<Session>();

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

}  // namespace

Pool::Pool(const Model& model, const Settings& settings, std::byte* kv, Layout& layout,
           thimble_plan& plan) {
  const Shape& shape = model.shape;
  uint64_t mark = 0;
  const auto bytes_since_mark = [&] {
    const uint64_t bytes = layout.used() - mark;
    mark = layout.used();
    return bytes;
  };

  layout.take<Pool>(1);
  engine.machine = {&model,
                    nullptr,
                    settings.tasks,
                    {},
                    settings.format.only(shape, LayerKind::kWindow),
                    settings.device,
                    settings.trace};
  engine.batch = settings.batch;
  const KvFormat& window_format = engine.machine.window_format;
  engine.identity = {
      model.identity, arithmetic_of(settings.device),
      settings.format.only(shape, LayerKind::kAttention),
      ring_bytes(shape, window_format) + shape.recurrent_bytes(),
      shape.has(LayerKind::kWindow) ? checksum(std::as_bytes(window_format.widths())) : 0};
  plan.state_bytes = settings.states * engine.identity.state_bytes;
  std::byte* states = layout.take<std::byte>(plan.state_bytes).data();
  mark += plan.state_bytes;
  engine.cache = BlockCache(engine.identity, {kv, settings.blocks, states}, settings.states,
                            settings.checkpoints, settings.file_blocks, layout);
  engine.model_check = ModelCheck(model, engine.cache);
  engine.saver = PrefixSaver(engine.cache, engine.model_check, settings.file_blocks, layout);
  plan.cache_bytes = bytes_since_mark();

  sessions_ = layout.take<std::byte>(uint64_t{settings.sessions} * kSessionBytes);
  for (size_t i = 0; i < settings.sessions; ++i) {
    const Session made(engine, settings.context, settings.checkpoints, layout);
    if (!sessions_.empty()) new (&sessions_[i * kSessionBytes]) Session(made);
  }
  plan.session_bytes = bytes_since_mark();

  for (size_t i = 0; i < kRotaryKinds.size(); ++i) {
    const uint64_t blocks =
        shape.has(kRotaryKinds[i]) ? ceil_div(settings.context, kBlockTokens) : 0;
    engine.machine.block_phases[i] = block_phases_[i] =
        layout.take<float>(blocks * shape.head_size);
  }
  plan.position_bytes = bytes_since_mark();

  layout.overlay(
      [&] { engine.tokenizer = Tokenizer(model.vocabulary, settings.max_input_bytes, layout); },
      [&] {
        engine.logits = layout.take<float>(shape.vocabulary);
        layout.overlay(
            [&] {
              engine.transformer =
                  Transformer(engine.machine, settings.context, settings.batch, layout);
            },
            [&] { engine.sampler = Sampler(shape.vocabulary, layout); });
      });
  engine.scratch = layout.since(mark);
  plan.scratch_bytes = bytes_since_mark();

  plan.kv_bytes = uint64_t{settings.blocks} * engine.identity.format.block_bytes();
  plan.arena_bytes = layout.used() + plan.kv_bytes;
}

Status Pool::plan(const Model& model, const thimble_options& options, thimble_plan& plan) {
  KvFormat format;
  DeviceNeeds needs;
  return Pool::plan(model, options, plan, format, needs);
}

Status Pool::plan(const Model& model, const thimble_options& options, thimble_plan& plan,
                  KvFormat& format, DeviceNeeds& needs) {
  Settings settings;
  THIMBLE_TRY(settings.resolve(model, options));
  Layout counter;
  const Pool counted(model, settings, nullptr, counter, plan);
  plan.weights_bytes = model.file.size();
  plan.context = settings.context;
  plan.batch = settings.batch;
  plan.threads = settings.tasks.threads;
  plan.sessions = settings.sessions;
  plan.checkpoints = settings.checkpoints;
  plan.cache_tokens = settings.blocks * kBlockTokens;
  plan.max_input_bytes = settings.max_input_bytes;
  plan.kv_bits_per_value = settings.format.bits_per_value();
  const KvQuality quality = assess(model, settings.format);
  plan.kv_kl = static_cast<double>(quality.kl);
  plan.kv_kl_measured = quality.measured;
  write_warning(model, quality, plan.kv_warning);
  if (settings.device == nullptr) return {};
  const Shape& s = model.shape;
  format = counted.engine.identity.format;
  needs = {s.layers,
           s.heads,
           s.kv_heads,
           s.head_size,
           s.hidden_size,
           s.ffn_size,
           s.vocabulary,
           settings.context,
           settings.batch,
           format.widths(),
           plan.arena_bytes - plan.kv_bytes,
           plan.kv_bytes,
           model.file.first(evaluates_whole(settings.device, model) ? model.file.size() : 0)};
  plan.device_bytes = settings.device->working_bytes(needs);
  return {};
}

Status Pool::longest_context(const Model& model, thimble_options options, uint64_t arena_bytes,
                             uint32_t& context) {
  thimble_plan sizes{};
  options.context = 1;
  THIMBLE_TRY(plan(model, options, sizes));
  if (sizes.arena_bytes > arena_bytes) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the arena has too few bytes for any context",
            sizes.arena_bytes, arena_bytes};
  }
  context = 1;
  for (uint32_t too_long = model.shape.trained_context + 1; context + 1 < too_long;) {
    options.context = context + (too_long - context) / 2;
    const bool fits = plan(model, options, sizes).ok() && sizes.arena_bytes <= arena_bytes;
    (fits ? context : too_long) = options.context;
  }
  return {};
}

Status Pool::create(const Model& model, const thimble_options& options,
                    const thimble_memory& memory, Pool*& pool) {
  thimble_plan sizes{};
  KvFormat format;
  DeviceNeeds needs;
  THIMBLE_TRY(plan(model, options, sizes, format, needs));
  if (options.device != nullptr) THIMBLE_TRY(check_reserved(*options.device, needs, memory));
  THIMBLE_TRY(check_memory(memory, sizes));
  if (!model.verified()) return invalid("the model is not verified: call thimble_model_verify");
  if (sizes.threads > 1 && options.run_tasks == nullptr) {
    return invalid("more than one thread needs the run_tasks callback");
  }
  const Backend* backend = find_backend(options.backend == nullptr ? "auto" : options.backend);
  if (backend == nullptr) {
    return {THIMBLE_UNSUPPORTED,
            "the backend is not in this build, or this processor cannot run it; metal and xdna "
            "are opened with thimble_device_open"};
  }
  if (!gives_known_answer(*backend)) {
    return {THIMBLE_UNSUPPORTED,
            "this build does not compute Thimble's arithmetic: compile it with -ffp-contract=off "
            "and no fast math, and leave floats rounding to nearest"};
  }

  Settings settings;
  THIMBLE_TRY(settings.resolve(model, options));
  auto* arena = static_cast<std::byte*>(memory.arena);
  auto* kv = memory.kv != nullptr ? static_cast<std::byte*>(memory.kv)
                                  : arena + (sizes.arena_bytes - sizes.kv_bytes);
  Layout layout(arena);
  pool = new (arena) Pool(model, settings, kv, layout, sizes);
  pool->engine.machine.backend = backend;
  pool->engine.cache.reset();
  const size_t size = model.shape.head_size;
  for (size_t i = 0; i < kRotaryKinds.size(); ++i) {
    for (uint32_t block = 0; block < pool->block_phases_[i].size() / size; ++block) {
      rope_phases(model.rope_frequencies(kRotaryKinds[i]), block * kBlockTokens,
                  pool->block_phases_[i].subspan(block * size, size));
    }
  }

  if (options.warn == nullptr) return {};
  if (sizes.kv_warning[0] != '\0') options.warn(options.warn_user, sizes.kv_warning);
  if (settings.context > model.shape.trained_context) {
    options.warn(options.warn_user, "the context is longer than the model was trained for");
  }
  return {};
}

Session* Pool::session(size_t index) const {
  return std::launder(reinterpret_cast<Session*>(&sessions_[index * kSessionBytes]));
}

Status Pool::open_session(Session*& session) {
  for (size_t i = 0; i < sessions_.size() / kSessionBytes; ++i) {
    if (this->session(i)->is_open()) continue;
    session = this->session(i);
    session->open();
    return {};
  }
  return {THIMBLE_BUSY, "every session of the pool is open"};
}

void Pool::describe(thimble_pool_stats& stats) const {
  const Machine& machine = engine.machine;
  stats.backend = machine.device != nullptr ? machine.device->name() : machine.backend->name;
  stats.reused_tokens = engine.reused_tokens;
  stats.evaluated_tokens = engine.evaluated_tokens;
  engine.cache.describe(stats);
}

}  // namespace thimble::core
