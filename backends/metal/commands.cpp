#include "backends/metal/commands.hpp"

#include <algorithm>

#include "backends/metal/arguments.hpp"

namespace thimble::core::metal {
namespace {

constexpr uint32_t kFloatBytes = sizeof(float);

static_assert(sizeof(TileBands) == 4 * sizeof(uint32_t) && RecentWindow::kBlocks == 2 &&
                  kWidestBand == 6,
              "as common.metal has them");
static_assert(kSimdLanes == kTileTokens, "a lane scores a row of a tile");
static_assert(kGroupTokens * kPanelRows <= kGroupSimds * kSimdLanes, "a thread writes a product");

Binding advanced(Binding binding, size_t floats) {
  return {binding.buffer, binding.offset + floats * kFloatBytes};
}

uint32_t parts_up_to(const LayerCodec& codec, uint32_t end) {
  return ceil_div(codec.own_tiles_end(end), kPartRows) + (codec.format.is_banded() ? 1 : 0);
}

LayerArguments layer_arguments(const Workspace& workspace, const LayerCodec& codec,
                               Range positions) {
  LayerArguments arguments = {positions.begin,
                              positions.size(),
                              workspace.needs().heads,
                              workspace.needs().kv_heads,
                              workspace.blocks(),
                              parts_up_to(codec, positions.end),
                              codec.own_tiles_end(positions.end),
                              codec.opening,
                              {}};
  for (size_t round = 0; round < turboquant::Rotation::kRounds; ++round) {
    const std::span<const int8_t> signs = codec.rotation->signs(round);
    for (size_t i = 0; i < signs.size(); ++i) {
      arguments.signs[round][i / kSimdLanes] |= (signs[i] < 0 ? 1U : 0U) << (i % kSimdLanes);
    }
  }
  return arguments;
}

}  // namespace

Binding Commands::bind_bytes(std::span<const std::byte> bytes) {
  const std::optional<Binding> binding = workspace_.bind(bytes);
  if (!binding && status_.ok()) {
    status_ = {DeviceFault::kUnsupported, "weights are misaligned, or not in the model's file"};
  }
  return binding.value_or(Binding{});
}

Commands::Conditioned Commands::bind_conditioning(const LayerCodec& codec, Side side) {
  const Conditioning& c = side == Side::kKey ? codec.keys : codec.values;
  if (!codec.format.is_banded())
    return {bind(c.mean), bind(c.first), bind(c.gain), bind({}), bind({})};
  return {bind(c.mean), bind(c.first), bind(c.band_gain), bind_bytes(std::as_bytes(c.order)),
          bind(c.band_harm)};
}

// The encoder writes to it, so a copy would not do.
Binding Commands::bind_recent(const LayerCodec& codec) {
  if (!codec.format.is_banded()) return bind({});
  const std::byte* end = codec.recent.tile(codec.format.head_size, workspace_.needs().kv_heads, 0);
  const auto binding = workspace_.bind_in_place({codec.recent.tiles, end});
  if (!binding && status_.ok()) {
    status_ = {DeviceFault::kUnsupported, "the recent window is not in the arena"};
  }
  return binding.value_or(Binding{});
}

Binding Commands::bind_block_phases(const LayerCodec& codec, Range positions) {
  if (codec.block_phases == nullptr) return bind({});
  return bind({codec.block_phases, codec.phases(ceil_div(positions.end, kTileTokens))});
}

template <typename Arguments>
void Commands::run(Kernel kernel, const Variant& variant, std::array<uint32_t, 3> groups,
                   const Arguments& arguments, std::initializer_list<Binding> buffers,
                   std::initializer_list<uint32_t> threadgroup_bytes) {
  if (!status_.ok()) return;
  const Pipeline* pipeline = pipelines_.find(kernel, variant);
  if (pipeline == nullptr) {
    status_ = {DeviceFault::kUnsupported, "the GPU was not prepared for this KV format"};
    return;
  }
  device_.dispatch({pipeline->handle, groups, pipeline->threads,
                    std::as_bytes(std::span(&arguments, 1)), buffers, threadgroup_bytes});
}

void Commands::store(const TileAccess& tiles, Binding keys, Binding values) {
  const Workspace& w = workspace_;
  const Conditioned k = bind_conditioning(tiles.codec, Side::kKey);
  const Conditioned v = bind_conditioning(tiles.codec, Side::kValue);
  const LayerArguments arguments = layer_arguments(w, tiles.codec, tiles.positions);
  const uint32_t code_bytes = kTileTokens * tiles.codec.format.head_size;
  if (tiles.codec.format.is_banded()) {
    return run(Kernel::kEncodeTiles, {tiles.codec.format}, {2, w.needs().kv_heads, 2}, arguments,
               {w.at(Role::kTables), keys, values, k.mean, k.first, k.gain, k.order, k.harm, v.mean,
                v.first, v.gain, v.order, v.harm, tiles.block_phases, tiles.places,
                bind_bytes(std::as_bytes(tiles.codec.bands)), w.at(Role::kKv),
                bind_recent(tiles.codec), w.at(Role::kNotFinite)},
               {code_bytes});
  }
  const uint32_t blocks =
      ceil_div(tiles.positions.end, kTileTokens) - tiles.positions.begin / kTileTokens;
  run(Kernel::kEncodeTiles, {tiles.codec.format}, {blocks, w.needs().kv_heads, 2}, arguments,
      {w.at(Role::kTables), keys, values, k.mean, k.first, k.gain, v.mean, v.first, v.gain,
       tiles.block_phases, tiles.places, w.at(Role::kKv), w.at(Role::kNotFinite)},
      {code_bytes});
}

void Commands::attend(const TileAccess& tiles, Binding queries) {
  const Workspace& w = workspace_;
  const DeviceNeeds& needs = w.needs();
  const Variant variant = {tiles.codec.format};
  const Conditioned k = bind_conditioning(tiles.codec, Side::kKey);
  const Conditioned v = bind_conditioning(tiles.codec, Side::kValue);
  const Binding bands = bind_bytes(std::as_bytes(tiles.codec.bands));
  const Binding recent = bind_recent(tiles.codec);
  const uint32_t step = w.tokens_at_once(parts_up_to(tiles.codec, tiles.positions.end));
  for (uint32_t begin = tiles.positions.begin; begin < tiles.positions.end; begin += step) {
    const LayerArguments arguments =
        layer_arguments(w, tiles.codec, {begin, std::min(begin + step, tiles.positions.end)});
    const size_t done = size_t{begin - tiles.positions.begin} * needs.heads * needs.head_size;
    const uint32_t sharing = arguments.tokens * (needs.heads / needs.kv_heads);
    run(Kernel::kPrepareQueries, variant, {needs.heads, arguments.tokens, 1}, arguments,
        {advanced(queries, done), k.mean, k.first, k.gain, k.order, w.at(Role::kPrepared)});
    run(Kernel::kAttendParts, variant,
        {arguments.parts, ceil_div(sharing, kGroupQueries), needs.kv_heads}, arguments,
        {w.at(Role::kTables), w.at(Role::kPrepared), tiles.block_phases, tiles.places,
         w.at(Role::kKv), tiles.elsewhere, bands, recent, w.at(Role::kPartials)},
        {2 * kBookLevels * kFloatBytes,
         std::min(sharing, kGroupQueries) * kPartRows * kFloatBytes});
    run(Kernel::kMergeParts, variant, {needs.heads, arguments.tokens, 1}, arguments,
        {w.at(Role::kPartials), v.mean, v.first, v.gain, v.order,
         advanced(w.at(Role::kAttended), done)});
  }
}

// Normalises those rows of the residual stream into the first rows of Role::kNormed.
void Commands::normalise(const DecoderJob& job, std::span<const float> weights, Range tokens) {
  const Workspace& w = workspace_;
  const uint32_t size = w.needs().hidden_size;
  run(Kernel::kNormaliseRows, {}, {tokens.size(), 1, 1}, NormArguments{size, job.norm_epsilon},
      {bind(weights), advanced(w.at(Role::kResidual), size_t{tokens.begin} * size),
       w.at(Role::kNormed)},
      {kGroupSimds * kFloatBytes});
}

void Commands::rotate_inputs(std::span<const float> gains, uint32_t tokens, Role rows) {
  if (gains.empty()) return;
  const auto size = static_cast<uint32_t>(gains.size());
  run(Kernel::kRotateInputs, {}, {size / uint32_t{kRotatedChannels}, tokens, 1},
      NormArguments{size, 0}, {bind(gains), workspace_.at(rows)});
}

void Commands::multiply(const DecoderJob& job, const DecoderProjection& projection, uint32_t tokens,
                        Role from, Role to, uint32_t combine) {
  const Workspace& w = workspace_;
  const Matrix& matrix = projection.matrix;
  const uint32_t together = tokens == 1 ? 1 : kGroupTokens;
  run(Kernel::kMultiplyPanels, {{}, matrix.type, together},
      {ceil_div(tokens, together), matrix.panels(), 1},
      ProductArguments{matrix.rows, matrix.strips(), tokens, projection.bias.empty() ? 0U : 1U,
                       combine, job.activation.linear, job.activation.cubic},
      {w.at(Role::kTables), bind_bytes({matrix.data, static_cast<size_t>(matrix.bytes())}),
       bind(projection.bias), w.at(from), w.at(to)},
      {together * kGroupSimds * kPanelRows * kFloatBytes});
}

void Commands::project_heads(const DecoderJob& job, const DecoderProjection& projection,
                             Binding phases, Role to) {
  const uint32_t size = workspace_.needs().head_size;
  multiply(job, projection, job.positions.size(), Role::kNormed, to, kReplace);
  run(Kernel::kTurnHeads, {{size}}, {projection.matrix.rows / size, job.positions.size(), 1},
      NormArguments{projection.norm.empty() ? 0 : size, job.norm_epsilon},
      {bind(projection.norm), phases, workspace_.at(to)});
}

void Commands::run_layers(const DecoderJob& job) {
  const Workspace& w = workspace_;
  const DeviceNeeds& needs = w.needs();
  const uint32_t tokens = job.positions.size();
  const Binding phases = bind({job.phases, size_t{tokens} * needs.head_size});
  const Binding block_phases = bind_block_phases(job.layer(job.user, 0).codec, job.positions);
  const Binding file = w.at(job.file_tiles.empty() ? Role::kTileCopies : Role::kFile);
  for (uint32_t index = 0; index < needs.layers; ++index) {
    const DecoderLayer layer = job.layer(job.user, index);
    const size_t places = size_t{index} * needs.kv_heads * w.blocks() * sizeof(uint32_t);
    const TileAccess tiles = {layer.codec, job.positions, block_phases,
                              w.at(Role::kModelPlaces, places), file};
    normalise(job, layer.attention_norm, {0, tokens});
    rotate_inputs(layer.gains.mixer, tokens, Role::kNormed);
    project_heads(job, layer.key, phases, Role::kKeys);
    multiply(job, layer.value, tokens, Role::kNormed, Role::kValues, kReplace);
    store(tiles, w.at(Role::kKeys), w.at(Role::kValues));
    // Only logits need the rest of the last layer.
    if (job.logit_rows == 0 && index + 1 == needs.layers) return;

    project_heads(job, layer.query, phases, Role::kQueries);
    attend(tiles, w.at(Role::kQueries));
    rotate_inputs(layer.gains.output, tokens, Role::kAttended);
    multiply(job, layer.output, tokens, Role::kAttended, Role::kResidual, kAccumulate);

    normalise(job, layer.ffn_norm, {0, tokens});
    rotate_inputs(layer.gains.ffn, tokens, Role::kNormed);
    multiply(job, {layer.gate}, tokens, Role::kNormed, Role::kGate, kReplace);
    multiply(job, {layer.up}, tokens, Role::kNormed, Role::kGate, kGate);
    rotate_inputs(layer.gains.down, tokens, Role::kGate);
    multiply(job, {layer.down}, tokens, Role::kGate, Role::kResidual, kAccumulate);
  }
}

void Commands::compute_logits(const DecoderJob& job, Range tokens) {
  normalise(job, job.output_norm, tokens);
  rotate_inputs(job.output_gains, tokens.size(), Role::kNormed);
  multiply(job, {job.output}, tokens.size(), Role::kNormed, Role::kLogits, kReplace);
}

}  // namespace thimble::core::metal
