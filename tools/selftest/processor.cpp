#include "tools/selftest/processor.hpp"

#include <algorithm>
#include <array>

namespace thimble::tools {

using core::DeviceFault;
using core::DeviceStatus;
using core::kTileTokens;

core::LayerCodec ProcessorAttention::codec_of(const core::AttentionJob& job) const {
  core::LayerCodec codec = job.codec;
  if (backend_ != nullptr) codec.backend = backend_;
  return codec;
}

DeviceStatus ProcessorAttention::reserve(const core::DeviceNeeds& needs,
                                         core::DeviceMemory& memory) {
  if (!arena_.map_arena(needs.arena_bytes, false).ok() ||
      !kv_.map_arena(needs.kv_bytes, false).ok()) {
    return {DeviceFault::kNoMemory, "the memory cannot be mapped", ENOMEM};
  }
  memory = {arena_.bytes(), kv_.bytes()};
  return {};
}

DeviceStatus ProcessorAttention::store(const core::AttentionJob& job, const float* keys,
                                       const float* values) {
  const core::LayerCodec codec = codec_of(job);
  size_t at = 0;
  for (uint32_t position = job.positions.begin; position < job.positions.end; ++position) {
    for (uint32_t head = 0; head < job.kv_heads; ++head, at += codec.format.head_size) {
      auto* tile = const_cast<std::byte*>(job.tile(head, position / kTileTokens));
      if (!codec.write(core::Side::kKey, head, position, keys + at, tile) ||
          !codec.write(core::Side::kValue, head, position, values + at, tile)) {
        return {DeviceFault::kNonFinite, "a key or a value is not finite"};
      }
    }
  }
  return {};
}

DeviceStatus ProcessorAttention::attend(const core::AttentionJob& job, const float* queries,
                                        float* out) {
  const core::LayerCodec codec = codec_of(job);
  const size_t size = codec.format.head_size;
  std::array<float, turboquant::kMaxSize> values, centre, sums,
      totals;  // NOLINT(*-isolate-declaration)
  std::array<int8_t, turboquant::kMaxSize> codes;
  for (size_t row = 0; row < size_t{job.positions.size()} * job.heads; ++row) {
    const auto head = static_cast<uint32_t>(row % job.heads) / (job.heads / job.kv_heads);
    core::Query query =
        codec.prepare(head, queries + row * size, {values.data(), centre.data(), codes.data()});
    query.visible = job.positions.begin + static_cast<uint32_t>(row / job.heads) + 1;
    core::Partial total{};
    const auto add = [&](const core::Segment& segment) {
      core::Partial partial{};
      codec.backend->attend(segment, {&query, 1}, scratch_, &partial, sums.data());
      core::merge_segment(segment.first_position == 0, partial, sums.data(), total,
                          {totals.data(), size});
    };
    const uint32_t own_end = codec.own_tiles_end(query.visible);
    for (uint32_t start = 0; start < own_end; start += core::kSegmentTokens) {
      const uint32_t first = start / kTileTokens;
      core::Segment segment{codec.format_of(head),
                            start,
                            {},
                            codec.phases(first),
                            std::min(core::kSegmentTokens, own_end - start),
                            codec.opening};
      for (uint32_t i = 0; i * kTileTokens < segment.rows; ++i) {
        segment.tiles[i] = job.tile(head, first + i);
      }
      add(segment);
    }
    if (codec.format.is_banded()) add(codec.recent_segment(head));
    codec.finish(head, total, totals.data(), out + row * size);
  }
  return {};
}

}  // namespace thimble::tools
