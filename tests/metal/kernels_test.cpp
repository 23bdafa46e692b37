// The kernels against the formats' own definitions. They round nothing but floats, so this is a
// far closer check than one against the scalar backend, which rounds to integers.
#include <doctest/doctest.h>

#include <numeric>
#include <string>

#include "backends/decoder.hpp"
#include "backends/vector_ops.hpp"
#include "codecs/half.hpp"
#include "tests/metal/library.hpp"
#include "tests/metal/simulator.hpp"
#include "tests/support/seeded.hpp"
#include "tools/selftest/attention_case.hpp"

namespace thimble::testing {
namespace {

using core::DeviceFault;
using core::DeviceStatus;
using core::kTileTokens;
using core::Range;
using core::Side;

constexpr std::array<uint8_t, 7> kAllWidths = {2, 3, 4, 5, 6, 8, 16};

float relative_error(std::span<const float> expected, std::span<const float> found) {
  float error = 0;
  float energy = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += (found[i] - expected[i]) * (found[i] - expected[i]);
    energy += expected[i] * expected[i];
  }
  return std::sqrt(error / energy);
}

// One layer of one KV head, whose inputs are all outside the device's memory.
struct Layer {
  Layer(core::TileFormat format, uint32_t heads, uint32_t context, uint32_t batch)
      : size(format.head_size),
        rotation(turboquant::Rotation::make(size, 5).value_or(turboquant::Rotation())) {
    const uint32_t blocks = core::ceil_div(context, kTileTokens);
    REQUIRE(gpu->reserve({1, heads, 1, format.head_size, 0, 0, 0, context, batch,
                          std::span(&format.widths, 1), 0, blocks * format.bytes()},
                         memory)
                .ok());
    conditioning = normals(6 * size, random, 0.2F);
    for (const size_t gain : {2 * size, 5 * size}) {
      for (size_t i = 0; i < size; ++i) conditioning[gain + i] += 1.5F;
    }
    const auto part = [&](size_t i) { return std::span(conditioning).subspan(i * size, size); };
    phases = normals(blocks * size, random, 0.7F);
    keys = normals(context * size, random);
    values = normals(context * size, random);
    job = {0,
           heads,
           1,
           {core::find_backend("scalar"),
            &rotation,
            format,
            {part(0), part(1), part(2)},
            {part(3), part(4), part(5)},
            phases.data()},
           {},
           {this, [](const void* user, uint32_t, uint32_t, uint32_t block) -> const std::byte* {
              const auto& self = *static_cast<const Layer*>(user);
              return self.tile(self.memory.kv, block * kTileTokens);
            }}};
  }

  [[nodiscard]] std::byte* tile(std::span<std::byte> kv, uint32_t position) const {
    return &kv[position / kTileTokens * job.codec.format.bytes()];
  }
  void write_on_cpu(std::span<std::byte> kv, Range positions) const {
    for (uint32_t p = positions.begin; p < positions.end; ++p) {
      REQUIRE(job.codec.write(Side::kKey, 0, p, &keys[p * size], tile(kv, p)));
      REQUIRE(job.codec.write(Side::kValue, 0, p, &values[p * size], tile(kv, p)));
    }
  }
  DeviceStatus store(Range positions) {
    job.positions = positions;
    return gpu->store(job, &keys[positions.begin * size], &values[positions.begin * size]);
  }
  DeviceStatus attend(Range positions) {
    job.positions = positions;
    queries = normals(size * job.heads * positions.size(), random, 2);
    out.resize(queries.size());
    return gpu->attend(job, queries.data(), out.data());
  }

  // As docs/kv-format.md has it.
  [[nodiscard]] std::vector<float> decode(std::span<std::byte> kv, Side side, uint32_t end) const {
    const core::Conditioning& c = side == Side::kKey ? job.codec.keys : job.codec.values;
    std::vector<float> rows(end * size);
    for (uint32_t p = 0; p < end; ++p) {
      const auto row = std::span(rows).subspan(p * size, size);
      core::read_row(job.codec.format, side, p % kTileTokens, tile(kv, p), row);
      if (job.codec.format.widths.of(side) == core::kF16Bits) continue;
      rotation.invert(row);
      const std::span<const float> source = p == 0 ? c.first : c.mean;
      std::vector<float> centre(source.begin(), source.end());
      if (side == Side::kKey && p > 0)
        core::rope(c.mean, job.codec.phases(p / kTileTokens), centre);
      for (size_t i = 0; i < size; ++i) row[i] = row[i] / c.gain[i] + centre[i];
    }
    return rows;
  }

  // Plain softmax attention for the last `attend`.
  [[nodiscard]] std::vector<float> expected() const {
    const std::vector<float> k = decode(memory.kv, Side::kKey, job.positions.end);
    const std::vector<float> v = decode(memory.kv, Side::kValue, job.positions.end);
    std::vector<float> result(queries.size());
    for (size_t q = 0; q < queries.size() / size; ++q) {
      float* sums = &result[q * size];
      float total = 0;
      for (size_t p = 0; p <= job.positions.begin + q / job.heads; ++p) {
        const float* value = &v[p * size];
        const float score =
            std::inner_product(&k[p * size], &k[p * size] + size, &queries[q * size], 0.0F);
        const float weight = std::exp(score / std::sqrt(static_cast<float>(size)));
        total += weight;
        for (size_t i = 0; i < size; ++i) sums[i] += weight * value[i];
      }
      for (size_t i = 0; i < size; ++i) sums[i] /= total;
    }
    return result;
  }

  MetalControls controls{.both_orders = true};
  std::unique_ptr<core::Accelerator> gpu = metal_simulator(controls);
  core::Random random{3};
  size_t size;
  turboquant::Rotation rotation;
  core::DeviceMemory memory;
  std::vector<float> conditioning, phases, keys, values, queries, out;
  core::AttentionJob job;
};

// A decoder with no layers: a norm, and a product with random codes of any type.
struct Product {
  static constexpr uint32_t kRows = 37;
  static constexpr uint32_t kColumns = 11 * 32;

  explicit Product(core::WeightType type) : matrix{nullptr, type, kRows, kColumns} {
    file = normals(kColumns + matrix.bytes() / sizeof(float), random);
    const auto bytes = std::as_writable_bytes(std::span(file).subspan(kColumns));
    matrix.data = bytes.data();
    for (size_t at = 0; at < bytes.size(); at += 2) {
      const bool is_half = type == core::WeightType::kF16 || at >= matrix.row_scales_offset(0) ||
                           at % core::weight_strip_bytes(type) < core::weight_header_bytes(type);
      core::store(&bytes[at],
                  is_half ? core::to_f16(normal(random)) : static_cast<uint16_t>(random.next()));
    }
    core::DeviceMemory memory;
    REQUIRE(
        gpu->reserve(
               {0, 1, 1, 64, kColumns, 0, kRows, 32, 32, {}, 0, 0, std::as_bytes(std::span(file))},
               memory)
            .ok());
  }

  [[nodiscard]] std::span<const float> norm() const { return std::span(file).first(kColumns); }

  DeviceStatus run(uint32_t tokens) {
    inputs = normals(size_t{tokens} * kColumns, random);
    out.resize(size_t{tokens} * kRows);
    return gpu->evaluate({.layer = [](const void*, uint32_t) { return core::DecoderLayer{}; },
                          .output_norm = norm(),
                          .output = matrix,
                          .norm_epsilon = 0.25F,
                          .positions = {0, tokens},
                          .embedded = inputs.data(),
                          .phases = inputs.data(),
                          .logit_rows = tokens,
                          .logits = out.data()});
  }

  MetalControls controls{.both_orders = true};
  std::unique_ptr<core::Accelerator> gpu = metal_simulator(controls);
  core::Random random{4};
  core::Matrix matrix;
  std::vector<float> file, inputs, out;
};

// Runs every kernel that has a barrier or threadgroup memory, and returns the first complaint.
std::string first_fault(const MetalControls& planted) {
  Layer layer({64, {4, 3}}, 2, 64, 8);
  Product product(core::WeightType::kQ4);
  layer.write_on_cpu(layer.memory.kv, {0, 36});
  MetalControls banded{.both_orders = true};
  for (MetalControls* controls : {&layer.controls, &product.controls, &banded}) {
    controls->dropped_barrier = planted.dropped_barrier;
    controls->tamper = planted.tamper;
  }
  DeviceStatus status = layer.store({56, 64});
  if (status.ok()) status = layer.attend({35, 36});
  if (status.ok()) status = product.run(1);
  if (!status.ok()) return status.detail;
  tools::Comparison ignored;
  const core::Status bands = tools::compare_with_scalar(
      *metal_simulator(banded), {64, core::kBandedWidths, 1, 1, 10, 8}, ignored);
  return bands.ok() ? "" : bands.detail;
}

}  // namespace

TEST_CASE("at every width and head size, tiles and attention follow the format") {
  for (size_t i = 0; i < 3 * kAllWidths.size(); ++i) {
    // Each width is on each side at each size.
    const core::TileFormat format = {64U << (i % 3), {kAllWidths[i % 7], kAllWidths[(i + 3) % 7]}};
    CAPTURE(i);
    Layer layer(format, 2, 40, 6);
    layer.controls.both_orders = i < 7;
    // Rows that are not written may hold anything, and must stay as they are.
    std::ranges::fill(layer.memory.kv, std::byte{0xFF});
    std::vector<std::byte> on_cpu(layer.memory.kv.begin(), layer.memory.kv.end());
    layer.write_on_cpu(on_cpu, {0, 35});
    REQUIRE(layer.store({0, 2}).ok());
    layer.write_on_cpu(layer.memory.kv, {2, 30});
    REQUIRE(layer.store({30, 35}).ok());
    CHECK(std::memcmp(on_cpu.data(), layer.memory.kv.data(), on_cpu.size()) == 0);

    REQUIRE(layer.attend({31, 33}).ok());
    CHECK(relative_error(layer.expected(), layer.out) < 1e-5F);
  }
}

TEST_CASE("a context is split over threadgroups, and a batch over groups of queries") {
  // Groups of 16 queries cut through tokens of 3, and one straddles the end of the second part.
  Layer layer({64, {3, 5}}, 3, 520, 11);
  std::array<uint32_t, 3> grid{};
  layer.controls.tamper = [&](std::string_view kernel, const core::metal::Dispatch& dispatch) {
    if (kernel == "attend_parts" && grid[0] == 0) grid = dispatch.groups;
  };
  layer.write_on_cpu(layer.memory.kv, {0, 520});
  REQUIRE(layer.attend({508, 519}).ok());
  CHECK(grid == std::array<uint32_t, 3>{3, 2, 1});
  CHECK(relative_error(layer.expected(), layer.out) < 1e-5F);
}

TEST_CASE("every type of weights gives the product that it stands for, and the scalar backend's") {
  const core::Backend& scalar = *core::find_backend("scalar");
  for (const core::WeightType type : core::kWeightTypes) {
    Product product(type);
    for (const uint32_t tokens : {1U, 10U}) {
      CAPTURE(static_cast<int>(type));
      REQUIRE(product.run(tokens).ok());
      const core::Rows inputs = {product.inputs, Product::kColumns};
      for (uint32_t t = 0; t < tokens; ++t) {
        core::rms_norm(inputs[t], product.norm(), 0.25F, inputs[t]);
      }
      std::vector<float> expected(product.out.size());
      std::array<float, Product::kColumns> weights{};
      for (uint32_t row = 0; row < Product::kRows; ++row) {
        core::unpack_row(product.matrix, row, weights);
        for (uint32_t t = 0; t < tokens; ++t) {
          expected[t * Product::kRows + row] = core::dot(weights, inputs[t]);
        }
      }
      CHECK(relative_error(expected, product.out) < 1e-5F);

      std::vector<core::ActivationStrip> strips(product.inputs.size() / core::kStripSize);
      scalar.quantize(product.inputs, strips.data());
      scalar.multiply(product.matrix, {0, product.matrix.panels()},
                      {product.inputs.data(), strips.data(), tokens}, expected.data());
      CHECK(relative_error(expected, product.out) < 0.02F);
    }
  }
}

TEST_CASE("a key or a value that cannot be stored is a status, and a zero vector is not") {
  for (const core::Widths widths : {core::Widths{4, 16}, core::Widths{16, 8}}) {
    Layer layer({64, widths}, 1, 32, 2);
    for (std::vector<float>* side : {&layer.keys, &layer.values}) {
      for (const float bad : {std::nanf(""), 1e30F}) {
        const float good = std::exchange((*side)[100], bad);
        CHECK(layer.store({0, 2}).fault == DeviceFault::kNonFinite);
        (*side)[100] = good;
      }
    }
    std::ranges::copy(layer.job.codec.keys.first, layer.keys.begin());
    std::ranges::copy(layer.job.codec.values.first, layer.values.begin());
    REQUIRE(layer.store({0, 2}).ok());
    REQUIRE(layer.attend({1, 2}).ok());
    CHECK(relative_error(layer.expected(), layer.out) < 1e-5F);
  }
}

TEST_CASE("a job beyond what was reserved is refused") {
  Layer layer({64, {4, 4}}, 1, 40, 4);
  CHECK(layer.store({0, 5}).fault == DeviceFault::kUnsupported);
  CHECK(layer.attend({39, 41}).fault == DeviceFault::kUnsupported);
  CHECK(layer.gpu->evaluate({.positions = {0, 1}}).fault == DeviceFault::kUnsupported);
  layer.job.codec.format.widths.key = 3;
  CHECK(layer.store({0, 1}).fault == DeviceFault::kUnsupported);
  layer.job.codec.format.widths.key = 4;
  std::vector<std::byte> file(layer.memory.kv.size());
  layer.memory.kv = file;
  CHECK(layer.store({0, 1}).fault == DeviceFault::kUnsupported);
  CHECK(layer.controls.command_buffers == 0);
}

TEST_CASE("the simulator notices the loss of any one barrier of the shipped kernels") {
  REQUIRE(first_fault({}).empty());
  std::string_view text = msl::shipped_library().source;
  int barriers = 0;
  for (uint32_t line = 1; text.find('\n') != std::string_view::npos; ++line) {
    if (text.starts_with("  threadgroup_barrier(")) {
      CAPTURE(line);
      CHECK(first_fault({.dropped_barrier = line}) ==
            "a result depends on the order of the threads");
      ++barriers;
    }
    text.remove_prefix(text.find('\n') + 1);
  }
  CHECK(barriers == 7);
}

TEST_CASE("the simulator notices a dispatch that is wrongly sized") {
  const auto fault_with = [](std::string_view kernel, auto change) {
    return first_fault({.tamper = [&](std::string_view name, core::metal::Dispatch& dispatch) {
      if (name == kernel) change(dispatch);
    }});
  };
  const auto lengths = [](std::vector<uint32_t> bytes) {
    return [bytes = std::move(bytes)](core::metal::Dispatch& d) { d.threadgroup_bytes = bytes; };
  };
  CHECK(fault_with("attend_parts", lengths({512, 32768})) ==
        "there is more threadgroup memory than 32 KiB");
  CHECK(fault_with("encode_tiles", lengths({32 * 64 - 16})) == "a kernel went out of bounds");
  CHECK(fault_with("multiply_panels", lengths({})) == "threadgroup memory has no length");
  CHECK(fault_with("normalise_rows", [](core::metal::Dispatch& d) { d.groups[0] = 33; }) ==
        "a kernel went out of bounds");
  CHECK(fault_with("merge_parts", [](core::metal::Dispatch& d) {
          d.buffers = d.buffers.first(4);
        }) == "a buffer is not bound");
}

}  // namespace thimble::testing
