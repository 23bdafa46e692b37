// The stored form of a reply that can be resumed. docs/file-formats.md describes it.
//
//   0       8          16      20        24                    96
//   | magic | checksum | bytes | version | the other fields    | a word for each token |
//
// It holds no state of the sampler, the grammar or the text: taking the tokens again rebuilds them.
// The checksum covers all from `bytes` on. Every version keeps the first four fields, so that a
// newer reply is never taken for a damaged one.
#pragma once

#include <array>
#include <span>

#include "runtime/model/model.hpp"

namespace thimble::core {

struct SavedReply {
  std::array<char, 8> magic{};
  uint64_t checksum = 0;
  uint32_t bytes = 0;  // of the whole
  uint32_t version = 0;
  uint64_t model = 0;
  uint64_t request = 0;  // its request_hash
  uint64_t seed = 0;
  uint64_t logits_hash = 0;
  double reply_logprob = 0;
  uint64_t text_bytes = 0;  // that the caller has been given
  uint32_t prompt_tokens = 0;
  uint32_t generated_tokens = 0;  // they are stored too, unless they are a choice's
  uint32_t passes = 0;
  uint32_t choice = 0;
  thimble_stop stop = THIMBLE_STOP_NONE;
  uint8_t thought = 0;  // these four are the reply's Opening
  uint8_t is_turn = 0;
  uint8_t after_space = 0;
  uint8_t start_bits = 0;  // from the lowest: the flags of its ReplyStart

  // Fills in the first four fields. `size` is set even if `out` is too small.
  Status write(std::span<const Token> tokens, std::span<std::byte> out, size_t& size);
  // Checks the bytes, which need not be aligned, and that they belong to this model.
  Status read(std::span<const std::byte> data, const Model& of_model);

  // Of the `data` that was read.
  [[nodiscard]] size_t token_count() const { return (bytes - sizeof(SavedReply)) / sizeof(Token); }
  static Token token(std::span<const std::byte> data, size_t index);
};
static_assert(sizeof(SavedReply) == 96);

// Of all in a request that shapes the reply to a given prompt, but for the seed and `max_tokens`.
// It is stored, so it has to stay the same on every target and in later versions.
uint64_t request_hash(const thimble_request& request);

}  // namespace thimble::core
