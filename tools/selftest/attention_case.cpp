#include "tools/selftest/attention_case.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "backends/vector_ops.hpp"
#include "runtime/forward/device.hpp"
#include "tools/selftest/processor.hpp"
#include "tools/selftest/seeded_bands.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::kTileTokens;

// A layer with no tiles comes first, so that a device which ignores the job's layer is caught.
constexpr uint32_t kLayer = 1;
constexpr uint32_t kSingleTokens = 2;

struct SeededSide {
  SeededSide(const AttentionCase& c, core::Random& random)
      : mean(normals(size_t{c.kv_heads} * c.head_size, random, 0.3F)),
        first(normals(mean.size(), random, 0.5F)),
        gain(mean.size()),
        rows(normals(mean.size() * c.length, random)),
        bands(c.kv_heads, c.head_size, random) {
    for (float& value : gain) value = static_cast<float>(0.7 + 0.6 * random.uniform());
  }

  [[nodiscard]] core::Conditioning conditioning() const {
    return {mean, first, gain, bands.gain, bands.order, bands.harm};
  }
  [[nodiscard]] std::span<const float> at(core::Range positions) const {
    return std::span(rows).subspan(positions.begin * mean.size(), positions.size() * mean.size());
  }

  std::vector<float> mean, first, gain, rows;
  SeededBandTables bands;
};

size_t recent_bytes(uint32_t kv_heads, uint32_t head_size) {
  return size_t{kv_heads} * core::RecentWindow::kBlocks *
         core::TileFormat::widest_bands(head_size).bytes();
}

// What the runtime has in its arena.
struct Buffers {
  Buffers(const AttentionCase& c, core::Layout& layout) {
    const uint64_t kv_floats = uint64_t{c.batch} * c.kv_heads * c.head_size;
    phases = layout.take<float>(uint64_t{core::ceil_div(c.length, kTileTokens)} * c.head_size);
    queries = layout.take<float>(kv_floats * c.group);
    keys = layout.take<float>(kv_floats);
    values = layout.take<float>(kv_floats);
    out = layout.take<float>(kv_floats * c.group);
    recent = layout.take<std::byte>(recent_bytes(c.kv_heads, c.head_size));
  }

  std::span<float> phases, queries, keys, values, out;
  std::span<std::byte> recent;
};

struct Tiles {
  size_t tile_bytes;
  uint32_t file_blocks, arena_blocks;
  std::byte* file;
  std::byte* arena;

  // The arena's blocks are rotated by one, since a sequence's need not be neighbours.
  [[nodiscard]] std::byte* at(uint32_t head, uint32_t block) const {
    if (block < file_blocks) return file + (size_t{head} * file_blocks + block) * tile_bytes;
    return arena +
           (size_t{head} * arena_blocks + (block - file_blocks + 1) % arena_blocks) * tile_bytes;
  }
  static const std::byte* find(const void* user, uint32_t layer, uint32_t head, uint32_t block) {
    return layer == kLayer ? static_cast<const Tiles*>(user)->at(head, block) : nullptr;
  }
};

void fill_phases(uint32_t head_size, std::span<float> phases) {
  std::vector<float> frequencies(head_size / 2, 1.0F);
  for (size_t i = 1; i < frequencies.size(); ++i) frequencies[i] = frequencies[i - 1] * 0.875F;
  for (uint32_t block = 0; block < phases.size() / head_size; ++block) {
    core::rope_phases(frequencies, block * kTileTokens,
                      phases.subspan(size_t{block} * head_size, head_size));
  }
}

// With the job's codec, which is the scalar backend's.
void write_rows(const core::AttentionJob& job, const SeededSide& keys, const SeededSide& values,
                uint32_t count, const Tiles& tiles) {
  for (uint32_t row = 0; row < count * job.kv_heads; ++row) {
    const uint32_t position = row / job.kv_heads;
    const uint32_t head = row % job.kv_heads;
    const size_t at = size_t{row} * job.codec.format.head_size;
    std::byte* tile = tiles.at(head, position / kTileTokens);
    if (!job.codec.write(core::Side::kKey, head, position, &keys.rows[at], tile) ||
        !job.codec.write(core::Side::kValue, head, position, &values.rows[at], tile)) {
      fail("the scalar backend cannot encode a seeded row");
    }
  }
}

// The same rows as the job's, at other widths or the same, in memory of their own.
struct ScalarTiles {
  ScalarTiles(core::AttentionJob job, const core::LayerCodec& wanted, const SeededSide& keys,
              const SeededSide& values, uint32_t length)
      : codec(wanted), recent(recent_bytes(job.kv_heads, codec.format.head_size)) {
    const size_t tile_bytes =
        core::TileFormat::largest(codec.format.head_size, codec.format.widths).bytes();
    const uint32_t blocks = core::ceil_div(length, kTileTokens);
    bytes.resize(tile_bytes * job.kv_heads * blocks);
    tiles = {tile_bytes, 0, blocks, nullptr, bytes.data()};
    codec.recent.tiles = recent.data();
    job.codec = codec;
    write_rows(job, keys, values, length, tiles);
  }

  core::LayerCodec codec;
  std::vector<std::byte> recent, bytes;
  Tiles tiles{};
};

// Eight bits, or the widest bands, stand for the rotated vector itself.
Comparison compare_tiles(const core::AttentionJob& job, const SeededSide& keys,
                         const SeededSide& values, uint32_t length) {
  const uint32_t size = job.codec.format.head_size;
  const core::TileFormat widest = core::TileFormat::widest_bands(size);
  const std::vector widest_heads(job.codec.bands.size(), widest.bands);
  core::LayerCodec finest = job.codec;
  core::Widths& widths = finest.format.widths;
  widths = {std::max<uint8_t>(widths.key, 8), std::max<uint8_t>(widths.value, 8)};
  finest.bands = widest_heads;
  const ScalarTiles same(job, job.codec, keys, values, length);
  const ScalarTiles fine(job, finest, keys, values, length);

  Comparison result{.same_bits = true};
  std::vector<float> truth(size);
  std::vector<float> stored(size);
  for (uint32_t row = 0; row < length * job.kv_heads; ++row) {
    const uint32_t head = row / length;
    const uint32_t block = row % length / kTileTokens;
    const uint32_t place = row % length % kTileTokens;
    const auto compare = [&](const core::TileFormat& format, const std::byte* theirs,
                             const std::byte* ours) {
      if (place == 0) result.same_bits &= std::equal(ours, ours + format.bytes(), theirs);
      for (const core::Side side : {core::Side::kKey, core::Side::kValue}) {
        core::read_row(finest.format_of(head), side, place, fine.tiles.at(head, block), truth);
        const auto error_of = [&](const std::byte* tile) {
          core::read_row(format, side, place, tile, stored);
          return deviation(truth, stored, truth.size()).overall;
        };
        result.encoding = std::max(result.encoding, error_of(theirs) - error_of(ours));
      }
    };
    compare(job.codec.format_of(head), job.tile(head, block), same.tiles.at(head, block));
    if (block * kTileTokens < job.codec.own_tiles_end(length)) continue;
    compare(widest, job.codec.recent.tile(size, head, block),
            same.codec.recent.tile(size, head, block));
  }
  return result;
}

}  // namespace

std::string AttentionCase::name() const {
  const std::string format =
      widths == core::kBandedWidths ? "bands" : join('k', int{widths.key}, 'v', int{widths.value});
  return join(format, ", ", kv_heads, " x ", group, " heads of ", head_size, ", ", length,
              " tokens (", reused, " reused), batch ", batch);
}

core::Status compare_with_scalar(core::Accelerator& device, const AttentionCase& c,
                                 Comparison& result) {
  core::Random random(uint64_t{c.length} << 32U | c.head_size << 8U | c.group);
  const SeededSide keys(c, random);
  const SeededSide values(c, random);
  const auto rotation = turboquant::Rotation::make(c.head_size, random.next());
  if (!rotation || c.reused >= c.length) return core::invalid("the case is not one of a model");

  const core::TileFormat format = core::TileFormat::largest(c.head_size, c.widths);
  std::vector<core::TileBands> bands(format.is_banded() ? c.kv_heads : 0);
  for (core::TileBands& head : bands) head = random_bands(c.head_size, random);
  const uint32_t file_blocks = c.reused / kTileTokens;
  const uint32_t arena_blocks = core::ceil_div(c.length, kTileTokens) - file_blocks;
  const std::array widths = {core::kNoWidths, c.widths};
  core::Layout counter;
  std::ignore = Buffers(c, counter);
  const core::DeviceNeeds needs = {.layers = widths.size(),
                                   .heads = c.kv_heads * c.group,
                                   .kv_heads = c.kv_heads,
                                   .head_size = c.head_size,
                                   .hidden_size = 32,
                                   .ffn_size = 32,
                                   .vocabulary = 32,
                                   .context = c.length,
                                   .batch = c.batch,
                                   .widths = widths,
                                   .arena_bytes = counter.used(),
                                   .kv_bytes = format.bytes() * c.kv_heads * arena_blocks};
  core::DeviceMemory memory;
  THIMBLE_TRY(core::to_status(device.reserve(needs, memory)));
  core::Layout layout(memory.arena.data());
  const Buffers buffers(c, layout);
  fill_phases(c.head_size, buffers.phases);
  const auto kv = memory.kv.first(static_cast<size_t>(needs.kv_bytes));
  std::ranges::fill(kv, std::byte{0});
  std::ranges::fill(buffers.recent, std::byte{0});

  // A file is promised no more than 8-byte alignment.
  std::vector<std::byte> file(8 + format.bytes() * c.kv_heads * file_blocks);
  const Tiles tiles{format.bytes(), file_blocks, arena_blocks, file.data() + 8, kv.data()};
  core::AttentionJob job{kLayer,
                         needs.heads,
                         c.kv_heads,
                         {core::find_backend("scalar"),
                          &*rotation,
                          format,
                          keys.conditioning(),
                          values.conditioning(),
                          buffers.phases.data(),
                          bands,
                          {buffers.recent.data()},
                          format.is_banded() ? 1 + c.length / 2 : 1},
                         {c.reused, c.reused},
                         {&tiles, Tiles::find}};
  write_rows(job, keys, values, c.reused, tiles);

  const auto scalar = std::make_unique<ProcessorAttention>();
  std::vector<float> expected;
  std::vector<float> found;
  const uint32_t batches_end = c.length - std::min(c.length, kSingleTokens);
  while (job.positions.end < c.length) {
    const uint32_t begin = job.positions.end;
    job.positions = {begin,
                     begin < batches_end ? std::min(begin + c.batch, batches_end) : begin + 1};
    if (format.is_banded()) {
      const uint32_t block_start = begin / kTileTokens * kTileTokens;
      job.positions.end = std::min(job.positions.end, block_start + kTileTokens);
      job.codec.recent.start = block_start - std::min(block_start, kTileTokens);
    }
    std::ranges::copy(keys.at(job.positions), buffers.keys.begin());
    std::ranges::copy(values.at(job.positions), buffers.values.begin());
    THIMBLE_TRY(core::to_status(device.store(job, buffers.keys.data(), buffers.values.data())));
    if (begin > c.reused && job.positions.end < batches_end) continue;

    // Each query leans towards its own key, which a mask that is one short would leave out.
    const auto out = buffers.out.first(size_t{job.positions.size()} * job.heads * c.head_size);
    const float lean = 3 / std::sqrt(static_cast<float>(c.head_size));
    for (size_t i = 0; i < out.size(); ++i) {
      const size_t key = i / c.head_size / c.group * c.head_size + i % c.head_size;
      buffers.queries[i] = normal(random) + lean * keys.at(job.positions)[key];
    }
    std::ranges::fill(out, std::numeric_limits<float>::quiet_NaN());
    THIMBLE_TRY(core::to_status(device.attend(job, buffers.queries.data(), out.data())));
    found.insert(found.end(), out.begin(), out.end());
    THIMBLE_TRY(core::to_status(scalar->attend(job, buffers.queries.data(), out.data())));
    expected.insert(expected.end(), out.begin(), out.end());
  }
  result = compare_tiles(job, keys, values, c.length);
  result.outputs = deviation(expected, found, c.head_size);
  result.same_bits &=
      std::ranges::equal(std::as_bytes(std::span(expected)), std::as_bytes(std::span(found)));
  return {};
}

Deviation deviation(std::span<const float> expected, std::span<const float> found,
                    size_t row_size) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (expected.empty() || expected.size() != found.size()) return {kInfinity, kInfinity};
  double all_error = 0;
  double all_energy = 0;
  double worst = 0;
  for (size_t first = 0; first < expected.size(); first += row_size) {
    double error = 0;
    double energy = 0;
    for (size_t i = first; i < first + row_size; ++i) {
      const auto value = static_cast<double>(expected[i]);
      const double difference = static_cast<double>(found[i]) - value;
      error += difference * difference;
      energy += value * value;
    }
    if (!std::isfinite(error / energy)) return {kInfinity, kInfinity};
    worst = std::max(worst, error / energy);
    all_error += error;
    all_energy += energy;
  }
  return {std::sqrt(all_error / all_energy), std::sqrt(worst)};
}

}  // namespace thimble::tools
