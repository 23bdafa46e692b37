#include "tests/xdna/rig.hpp"

#include <doctest/doctest.h>

namespace thimble::testing::xdna {

using core::kTileTokens;
using core::Range;
using core::Side;

// Every vector is a stretch of `pool_`, from a seeded place.
Rig::Rig(const LayerShape& layer, std::shared_ptr<Simulator> over)
    : shape(layer),
      simulator(std::move(over)),
      rotation_(
          turboquant::Rotation::make(layer.format.head_size, 7).value_or(turboquant::Rotation{})) {
  static const std::vector<float> seeded = [] {
    core::Random random(1);
    return normals(32768, random);
  }();
  pool_ = seeded;
  for (size_t i = 0; i < size_t{shape.kv_heads} * shape.format.head_size; ++i) {
    gains_.push_back(0.5F + std::fabs(pool_[i]));
  }
  REQUIRE(core::xdna::open_with(simulator, nullptr, device).ok());
}

core::DeviceNeeds Rig::needs() const {
  return {.layers = 1,
          .heads = shape.kv_heads * shape.group,
          .kv_heads = shape.kv_heads,
          .head_size = shape.format.head_size,
          .context = shape.context,
          .batch = shape.batch,
          .widths = {&shape.format.widths, 1},
          .arena_bytes = 1000,
          .kv_bytes = shape.format.bytes() * shape.kv_heads * blocks()};
}

core::DeviceStatus Rig::reserve() {
  const core::DeviceStatus status = device->reserve(needs(), memory);
  tiles_.clear();
  for (size_t at = 0; at < memory.kv.size(); at += shape.format.bytes()) {
    tiles_.push_back(&memory.kv[at]);
  }
  return status;
}

std::byte*& Rig::tile(uint32_t head, uint32_t block) { return tiles_[head * blocks() + block]; }

core::AttentionJob Rig::job(Range positions) const {
  const auto conditioning = [&](size_t at) {
    return core::Conditioning{std::span(pool_).subspan(at), std::span(pool_).subspan(at + 3000),
                              gains_};
  };
  const auto find = [](const void* user, uint32_t, uint32_t head, uint32_t block) {
    const auto& rig = *static_cast<const Rig*>(user);
    return static_cast<const std::byte*>(rig.tiles_[head * rig.blocks() + block]);
  };
  return {0,
          shape.kv_heads * shape.group,
          shape.kv_heads,
          {core::find_backend("auto"), &rotation_, shape.format, conditioning(1), conditioning(777),
           pool_.data()},
          positions,
          {this, find}};
}

namespace {

std::vector<float> rows(std::span<const float> pool, Range positions, size_t width, uint64_t seed) {
  std::vector<float> all;
  for (uint32_t position = positions.begin; position < positions.end; ++position) {
    core::Random random(seed << 32U | position);
    const auto row = pool.subspan(below(pool.size() - width, random), width);
    all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

}  // namespace

core::DeviceStatus Rig::store(Range positions) {
  const size_t width = size_t{shape.kv_heads} * shape.format.head_size;
  return device->store(job(positions), rows(pool_, positions, width, 1).data(),
                       rows(pool_, positions, width, 2).data());
}

std::vector<float> Rig::queries(Range positions) const {
  auto all =
      rows(pool_, positions, size_t{shape.kv_heads} * shape.group * shape.format.head_size, 3);
  for (float& value : all) value *= query_size;
  return all;
}

core::DeviceStatus Rig::attend(Range positions) {
  const std::vector<float> all = queries(attended_ = positions);
  out.assign(all.size(), NAN);
  return device->attend(job(positions), all.data(), out.data());
}

double Rig::error_at(uint32_t position) const {
  const core::AttentionJob layer = job(attended_);
  const size_t size = shape.format.head_size;
  const std::vector<float> sources = queries({position, position + 1});
  double error = 0;
  double largest = 0;
  for (uint32_t head = 0; head < layer.heads; ++head) {
    const uint32_t kv_head = head / shape.group;
    float values[256], centre[256], row[256], sums[256] = {}, expected[256];
    int8_t codes[256];
    const core::Query query =
        layer.codec.prepare(kv_head, &sources[head * size], {values, centre, codes});
    const auto read = [&](Side side, uint32_t at) {
      core::read_row(shape.format, side, at % kTileTokens, layer.tile(kv_head, at / kTileTokens),
                     {row, size});
    };
    std::vector<double> scores;
    for (uint32_t at = 0; at <= position; ++at) {
      read(Side::kKey, at);
      double dot = 0;
      for (size_t i = 0; i < size; ++i) dot += static_cast<double>(row[i]) * codes[i];
      const float offset =
          at == 0 ? query.first_offset
                  : core::dot({centre, size}, {layer.codec.phases(at / kTileTokens), size});
      scores.push_back(dot * static_cast<double>(query.scale) + static_cast<double>(offset));
    }
    const double max = std::ranges::max(scores);
    double total = 0;
    for (uint32_t at = 0; at <= position; ++at) {
      const double weight = std::exp2(scores[at] - max);
      total += weight;
      read(Side::kValue, at);
      for (size_t i = 0; i < size; ++i) sums[i] += static_cast<float>(weight) * row[i];
    }
    layer.codec.finish(kv_head, {0, static_cast<float>(total), static_cast<float>(scores[0] - max)},
                       sums, expected);
    const float* actual = &out[(size_t{position - attended_.begin} * layer.heads + head) * size];
    for (size_t i = 0; i < size; ++i) {
      if (!core::is_finite(actual[i])) return HUGE_VAL;
      error = std::max(error, static_cast<double>(std::fabs(actual[i] - expected[i])));
      largest = std::max(largest, static_cast<double>(std::fabs(expected[i])));
    }
  }
  return error / largest;
}

}  // namespace thimble::testing::xdna
