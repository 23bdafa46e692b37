// What each part of a step counts as, for the `step_work` option.
//
// The unit is one multiply-add with a weight. The other parts are given about as many units as
// they take instructions on a microcontroller, where that multiply-add takes one or two.
#pragma once

#include <cstdint>

#include "codecs/weights.hpp"

namespace thimble::core::work {

// Taking one channel of a row through a norm or an activation, and rounding it for a product.
inline constexpr uint64_t kChannel = 64;
// Preparing one channel of a query, and its channel of the output.
inline constexpr uint64_t kQuery = 256;
// Encoding one channel of a key or a value.
inline constexpr uint64_t kEncode = 512;
// One channel of a query, against one position's key and value.
inline constexpr uint64_t kAttend = 8;
// One number of a recurrent layer's state, for one token.
inline constexpr uint64_t kState = 16;
// Checksumming and copying one byte.
inline constexpr uint64_t kByte = 3;
// One walk over a logit, with an exponential.
inline constexpr uint64_t kLogit = 64;
// Finding the next likeliest token.
inline constexpr uint64_t kRank = 384;
// Trying one token against a grammar.
inline constexpr uint64_t kMask = 1024;

// The next few are the pieces of a pass, which are never cut. `rows` are those of the batch.

// A strip of a matrix's outputs.
constexpr uint64_t of_strip(uint32_t columns, uint32_t rows) {
  return uint64_t{kStripSize} * columns * rows;
}

// Some strips of the feed-forward sublayer, through two matrices and the activation.
constexpr uint64_t of_expansion(uint32_t strips, uint32_t columns, uint32_t rows) {
  return strips * (2 * of_strip(columns, rows) + kStripSize * kChannel * rows);
}

constexpr uint64_t of_encoding(uint32_t head_size, uint32_t rows) {
  return kEncode * head_size * rows;
}

constexpr uint64_t of_attending(uint32_t queries, uint32_t head_size, uint32_t positions) {
  return (kQuery + kAttend * positions) * queries * head_size;
}

// Validating or sealing some blocks, with a state.
constexpr uint64_t of_caching(uint32_t blocks, uint64_t block_bytes, uint64_t state_bytes) {
  return kByte * (blocks * block_bytes + state_bytes);
}

}  // namespace thimble::core::work
