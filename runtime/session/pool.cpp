#include "runtime/session/pool.hpp"

#include <new>
#include <utility>

#include "codecs/checksum.hpp"
#include "runtime/forward/device.hpp"

namespace thimble::core {
namespace {

void describe_model(const Model& model, const Settings& settings, Machine& machine,
                    CacheIdentity& identity, Layout& layout) {
  const Shape& shape = model.shape;
  machine.model = &model;
  machine.device = settings.device;
  machine.tasks = settings.tasks;
  machine.trace = settings.trace;
  machine.pace = Pace(settings.step_work);
  machine.ring_tiles = shape.ring_tiles();
  machine.window_format = settings.widths.format(model, LayerKind::kWindow, layout);

  identity.model = model.identity;
  identity.arithmetic = arithmetic_of(settings.device);
  identity.kv_heads = shape.first_of(LayerKind::kAttention).kv_heads;
  identity.head_size = shape.first_of(LayerKind::kAttention).head_size;
  identity.format = settings.widths.format(model, LayerKind::kAttention, layout);
  machine.state = StateLayout(shape, identity.format, machine.window_format);
  identity.state_bytes = machine.state.bytes();
  if (shape.has(LayerKind::kWindow)) {
    identity.state_format =
        checksum(std::as_bytes(machine.window_format.widths()), machine.window_format.bands_hash());
  }
}

}  // namespace

Pool::Pool(const Model& model, const Settings& settings, std::byte* kv, Layout& layout,
           thimble_plan& plan) {
  uint64_t mark = 0;
  const auto bytes_since_mark = [&] { return layout.used() - std::exchange(mark, layout.used()); };

  layout.take<Pool>(1);
  describe_model(model, settings, engine.machine, engine.identity, layout);
  plan.state_bytes = settings.cache.states * engine.identity.state_bytes;
  std::byte* states = layout.take<std::byte>(plan.state_bytes).data();
  engine.cache =
      BlockCache(engine.identity, engine.machine.state, settings.cache, kv, states, layout);
  engine.model_check = ModelCheck(model, engine.cache);
  engine.saver = PrefixSaver(engine.cache, engine.model_check, settings.cache.file_records, layout);
  plan.cache_bytes = bytes_since_mark() - plan.state_bytes;

  lay_out_sessions(settings, layout);
  plan.session_bytes = bytes_since_mark();

  for (const LayerKind kind : kAttendingKinds) {
    const uint64_t blocks = model.shape.has(kind) ? ceil_div(settings.context, kBlockTokens) : 0;
    engine.machine.block_phases[kind] =
        layout.take<float>(blocks * model.shape.first_of(kind).head_size);
  }
  if (model.has_unturned_layers()) {
    engine.machine.unturned_phases = layout.take<float>(
        uint64_t{ceil_div(settings.context, kBlockTokens)} * engine.identity.head_size);
  }
  plan.position_bytes = bytes_since_mark();

  lay_out_scratch(settings, layout);
  engine.scratch = layout.since(mark);
  plan.scratch_bytes = bytes_since_mark();

  engine.guards = layout.guards();
  plan.kv_bytes = uint64_t{settings.cache.blocks} * engine.identity.format.block_bytes();
  plan.arena_bytes = layout.used() + plan.kv_bytes;
}

void Pool::lay_out_sessions(const Settings& settings, Layout& layout) {
  sessions_ = layout.take<Session>(settings.sessions);
  for (size_t i = 0; i < settings.sessions; ++i) {
    const Chain chain(engine.cache, settings.context, layout);
    if (!sessions_.empty()) new (&sessions_[i]) Session(engine, chain);
  }
  engine.most_rows = settings.batch;
  engine.most_draft = settings.draft;
  engine.runs = layout.take<Run>(settings.most_runs());
}

// A prompt is tokenized between steps. Within a step, the logits are written once the sublayers are
// done, and a token is drawn once the residual stream is.
//
//   | tokenizer                              |
//   | residual stream | sublayers            |
//   | sampler         | logits               |
//
// If one session may start while another's pass is paused, the tokenizer has memory of its own.
void Pool::lay_out_scratch(const Settings& settings, Layout& layout) {
  const Machine& machine = engine.machine;
  const uint32_t vocabulary = machine.shape().vocabulary;
  const auto lay_out_step = [&] {
    Residual residual;
    layout.overlay([&] { residual = Residual(machine, settings.batch, layout); },
                   [&] { engine.sampler = Sampler(vocabulary, layout); });
    layout.overlay(
        [&] {
          engine.forward = Forward(machine, residual, settings.context, settings.batch, layout);
        },
        [&] {
          engine.logits = take_rows(settings.most_runs() + settings.draft, vocabulary, layout);
        });
  };
  const auto lay_out_tokenizer = [&] {
    engine.tokenizer = Tokenizer(machine.model->vocabulary, settings.max_input_bytes, layout,
                                 machine.model->chat.own_bytes());
  };
  engine.tokenizer_spoils_pass = settings.step_work == 0 || settings.sessions == 1;
  if (engine.tokenizer_spoils_pass) return layout.overlay(lay_out_step, lay_out_tokenizer);
  lay_out_step();
  lay_out_tokenizer();
}

void Pool::fill_tables() {
  Machine& machine = engine.machine;
  const Model& model = *machine.model;
  for (const LayerKind kind : kAttendingKinds) {
    const size_t size = model.shape.first_of(kind).head_size;
    if (const auto rotation = turboquant::Rotation::make(size, model.rotation_seed)) {
      machine.rotations[kind] = *rotation;
    }
    const std::span<float> phases = machine.block_phases[kind];
    for (uint32_t block = 0; block < phases.size() / size; ++block) {
      rope_phases(model.rope_frequencies(kind), block * kBlockTokens,
                  phases.subspan(block * size, size));
    }
  }
  const size_t size = engine.identity.head_size;
  for (size_t i = 0; i < machine.unturned_phases.size(); ++i) {
    const bool is_cosine = i % size < size / 2;
    machine.unturned_phases[i] = is_cosine ? 1.0F : 0.0F;
  }
}

void Pool::measure(const Model& model, const Settings& settings, thimble_plan& plan) {
  Layout counter;
  const Pool counted(model, settings, nullptr, counter, plan);
}

Pool* Pool::create(const Model& model, const Settings& settings, const Backend& backend,
                   std::byte* arena, std::byte* kv) {
  Layout layout(arena);
  thimble_plan sizes{};
  auto* pool = new (arena) Pool(model, settings, kv, layout, sizes);
  pool->engine.machine.backend = &backend;
  pool->engine.cache.slots().reset();
  pool->fill_tables();
  return pool;
}

Status Pool::open_session(Session*& session) {
  for (Session& candidate : sessions_) {
    if (candidate.is_open()) continue;
    candidate.open();
    session = &candidate;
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
