// What the host and the kernels must agree on. It is compiled both as C++ and as Metal Shading
// Language, so its structs hold only 32-bit fields, which the two lay out alike.
#pragma once

#ifdef __METAL_VERSION__
#include <metal_stdlib>
#define THIMBLE_SHARED constant constexpr
#else
#include <cstdint>
#define THIMBLE_SHARED inline constexpr
namespace thimble::core::metal {
#endif

THIMBLE_SHARED uint32_t kSimdLanes = 32;
// SIMD groups in a threadgroup of the encoder, the matrix product and the norm.
THIMBLE_SHARED uint32_t kGroupSimds = 4;
// A threadgroup of attention takes this many tiles, with a SIMD group for each.
THIMBLE_SHARED uint32_t kPartTiles = 8;
THIMBLE_SHARED uint32_t kPartRows = kPartTiles * kSimdLanes;
// The most queries that share one decoding of a tile.
THIMBLE_SHARED uint32_t kGroupQueries = 16;
// The most tokens that share one decoding of a strip of weights.
THIMBLE_SHARED uint32_t kGroupTokens = 8;
THIMBLE_SHARED uint32_t kBookLevels = 64;

// A tile's place is its offset in units of 8 bytes: into the KV blocks, or with this bit into the
// other buffer of tiles.
THIMBLE_SHARED uint32_t kElsewhere = 1U << 31U;

// Floats that follow the vectors of a prepared query, or of a part's sums.
//
//   query   | rotated query | centre | first offset, unused x 3        |
//   part    | weighted sums of values | max, sum, opening's sum, unused |
THIMBLE_SHARED uint32_t kTrailer = 4;

// What a product does with the number that is already in its output.
THIMBLE_SHARED uint32_t kReplace = 0;
THIMBLE_SHARED uint32_t kAccumulate = 1;
THIMBLE_SHARED uint32_t kGate = 2;  // activation(that) * product

struct Book {
  float unit;
  float levels[kBookLevels];  // by code
  uint32_t midpoints[kBookLevels / 2];
};

// The numbers of codecs/, so that the kernels hold no copy of them.
struct Tables {
  Book books[7];  // by width, from 2 to 6
  float stretches[5];
  Book band_books[7];  // by width, from 1 to 6
  float band_stretches[3];
  float band_weighted_share;
  float weight_levels[16];
  float row_levels[7][kBookLevels];  // by width, from 3 to 6, and by code
};

struct LayerArguments {
  uint32_t first_position, tokens;
  uint32_t heads, kv_heads;
  uint32_t table_stride;  // places from one KV head to the next
  uint32_t parts;         // of the context, as the last token sees it
  uint32_t own_end;       // where a banded layer's last part, its recent window, starts
  uint32_t opening;       // as in LayerCodec
  uint32_t signs[2][8];   // of the rotation's rounds: a bit for each channel, set for -1
};

struct ProductArguments {
  uint32_t rows, strips, tokens;
  uint32_t has_bias;
  uint32_t combine;
  float linear, cubic;  // of the activation
};

struct NormArguments {
  uint32_t size;  // of a row; for `turn_heads`, 0 if the heads have no norm
  float epsilon;
};

#ifndef __METAL_VERSION__
}  // namespace thimble::core::metal
#endif
#undef THIMBLE_SHARED
