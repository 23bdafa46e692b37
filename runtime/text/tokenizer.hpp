// Text to tokens: added tokens, then normalisation, then splitting into words, then BPE.
#pragma once

#include <span>
#include <string_view>

#include "runtime/base/layout.hpp"
#include "runtime/model/vocabulary.hpp"
#include "runtime/text/token_sink.hpp"

namespace thimble::core {

// One string in parts. `lead` and `tail` are a chat format's, of kMaxLeadBytes at most together,
// and do not count as input.
struct Passage {
  std::string_view lead, text, tail, more_text;
};

class Tokenizer {
 public:
  Tokenizer() = default;
  Tokenizer(const Vocabulary& vocabulary, uint32_t max_input_bytes, Layout& layout);

  Status encode(const Passage& passage, bool control_tokens, TokenSink& sink) const;

 private:
  // `room` is how many bytes it may have once it is normalised.
  Status encode_plain(std::string_view text, size_t room, TokenSink& sink) const;

  const Vocabulary* vocabulary_ = nullptr;
  uint32_t max_input_bytes_ = 0;
  std::span<char> joined_;
  std::span<char> normal_;
  std::span<uint32_t> words_;
};

}  // namespace thimble::core
