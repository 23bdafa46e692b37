// What a question's words say of the passages, with no model.
#pragma once

#include "runtime/base/utf8.hpp"
#include "runtime/search/index.hpp"

namespace thimble::core {

// Adds to each passage's score `weight` times its BM25 score, as a share of the most that these
// tokens could give. The terms are the embedding model's own tokens, which measured as good as
// stemmed words and need no rules for each language.
void add_word_scores(const Index& index, std::span<const thimble_token> tokens, float weight,
                     std::span<float> scores);

// The share of the most that these tokens could score which is in tokens that no passage has.
float unknown_share(const Index& index, std::span<const thimble_token> tokens);

// Calls visit(word) for each run of letters and digits. Beyond ASCII, all but the commonest
// punctuation counts as a letter.
template <typename Visit>
void for_each_word(std::string_view text, Visit visit) {
  const auto is_letter = [](uint32_t c) {
    if (c >= 0x80) return c >= 0xC0 && (c < 0x2000 || c >= 0x3040);
    return (c >= '0' && c <= '9') || ((c | 0x20U) >= 'a' && (c | 0x20U) <= 'z');
  };
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = read_utf8(text, at);
    if (!is_letter(next.code_point)) {
      if (at > begin) visit(slice(text, begin, at));
      begin = at + next.size;
    }
    at += next.size;
  }
  if (begin < text.size()) visit(slice(text, begin));
}

// A hash of a word's first five bytes, in lower case. "Monday" and "mondays" have the same.
uint32_t word_key(std::string_view word);

// Whether the question has a word with a capital, such as a name, that no passage has.
bool names_something_unknown(const Index& index, std::string_view question);

}  // namespace thimble::core
