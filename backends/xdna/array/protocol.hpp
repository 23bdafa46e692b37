// What the host and the array say to each other. design.py reads the plain numbers from this file.
//
// A task is some queries of one KV head against a run of its tiles. It goes to one column as a byte
// stream, in packets of a fixed size, so that one image serves every width and head size:
//
//   | TaskHead, cut short or padded to `lead_bytes` | tile 0 | tile 1 | ... |
//
// All four cores of the column hear it. Core r takes tiles r, r + 4, ... and answers with a Result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/kv_tile.hpp"

namespace thimble::core::xdna {

// Names the protocol and the kernel's arithmetic. Raise it with any change to either, so that older
// images are refused.
inline constexpr uint32_t kDesign = 0x54510003;

inline constexpr uint32_t kColumns = 4;
inline constexpr uint32_t kRows = 4;
inline constexpr uint32_t kCoreBytes = 65536;
inline constexpr uint32_t kStackBytes = 3072;
inline constexpr uint32_t kPacketBytes = 2048;
inline constexpr uint32_t kPacketDepth = 8;
inline constexpr uint32_t kResultBytes = 6272;
inline constexpr uint32_t kResultDepth = 2;
inline constexpr uint32_t kStateBytes = 31104;
inline constexpr uint32_t kCountBytes = 64;
inline constexpr uint32_t kTableBytes = 1024;  // of the kernel's constants
static_assert(kStackBytes + kPacketDepth * kPacketBytes + kResultDepth * kResultBytes +
                  kStateBytes + kCountBytes + kTableBytes <=
              kCoreBytes);

inline constexpr uint32_t kTaskTiles = 64;
inline constexpr uint32_t kTaskQueries = 16;
inline constexpr uint32_t kTaskChannels = 1024;  // queries times head size
inline constexpr uint32_t kMatrixRows = 4;       // queries in one multiplication
inline constexpr uint32_t kMaxHeadSize = 256;
inline constexpr uint32_t kTileRows = 32;

constexpr uint32_t task_queries(uint32_t head_size) { return kTaskChannels / head_size; }

// A line of scales, and then the slabs.
constexpr uint32_t coded_side_bytes(uint32_t head_size, uint32_t bits) {
  return 64 + 4 * head_size * bits;
}
inline constexpr uint32_t kMaxTileBytes = 2 * coded_side_bytes(kMaxHeadSize, 8);

// The left operand of a multiplication is 4 queries by 4 terms. This is where a query's term lies,
// among operands of `terms` terms in all.
constexpr uint32_t operand_place(uint32_t terms, uint32_t query, uint32_t term) {
  return (query / 4 * terms + term / 4 * 4) * 4 + query % 4 * 4 + term % 4;
}

struct alignas(64) TaskShape {
  uint32_t packets;  // of the whole task
  uint32_t serial;   // comes back in the results
  uint32_t lead_bytes;
  uint32_t head_size, key_bits, value_bits;
  uint32_t queries, tiles;
  uint32_t opening;  // how many of its rows take `first_offsets`
  TileBands bands;   // if both widths are kBandedBits
};

struct TaskHead {
  TaskShape shape;
  // The keys' book, and from 32 on the values'. For bands, that of b bits starts at 2^(b - 1).
  int8_t magnitudes[64];
  int32_t visible[kTaskQueries];  // how many of the task's rows each query sees
  float scales[kTaskQueries];
  float first_offsets[kTaskQueries];  // in place of `offsets`, for the opening
  int16_t codes[kTaskChannels];       // at operand_place
  float offsets[kTaskTiles][kTaskQueries];
};

// A softmax that is not yet normalised, over one core's tiles. Scores are in bits.
struct alignas(64) Result {
  uint32_t design, serial;
  uint32_t refused;  // 1 if the task's shape is beyond the kernel
  alignas(64) float max[kTaskQueries];
  float totals[kTaskQueries][16];          // of 2^(score - max), in partial sums
  float opening_totals[kTaskQueries][16];  // the opening's part of those
  float sums[kTaskChannels];               // [query][channel]
};
static_assert(sizeof(Result) == kResultBytes);

}  // namespace thimble::core::xdna
