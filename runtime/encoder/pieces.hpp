// The encoders' tokenizers, WordPiece and Unigram.
//
// A text is normalised by tables that `pack` has worked out, cut into words at its spaces, and each
// word is cut into pieces. The spelling of a special token, such as "[SEP]", stays plain text.
#pragma once

#include <span>
#include <string_view>

#include "runtime/base/layout.hpp"
#include "runtime/base/status.hpp"
#include "runtime/encoder/texts.hpp"
#include "runtime/text/token_sink.hpp"

namespace thimble::core {

// What becomes of a character that the table of replacements does not have.
enum class CharRole : uint8_t {
  kKept,
  kDropped,
  kSpace,
  kAlone,    // a word of its own
  kMark,     // kept. It joins the character before it in the search for a replacement
  kControl,  // kept, and no mark joins it
};
inline constexpr uint32_t kCharRoleBits = 3;
// A character and its marks are replaced together only if they take at most this many bytes, and
// then by the entry for their shortest start. That is how Hugging Face's tokenizers read
// SentencePiece's table, and so how the models were trained.
inline constexpr size_t kLongestReplaced = 5;
inline constexpr size_t kLongestPiece = 64;
inline constexpr uint32_t kLongestWord = 1024;  // of WordPiece, in characters

// The tables, in place in a file.
struct Pieces {
  // Every token has to be below `vocabulary`.
  Status read(const schema::Pieces& stored, uint32_t vocabulary);

  bool is_unigram = false;
  std::span<const uint32_t> classes;
  Texts replaced, replacements, spellings;
  std::span<const uint32_t> tokens;
  std::span<const float> scores;
  thimble_token unknown = 0;
  double unknown_score = 0;
  uint32_t longest_word = 0;
  thimble_token opening = 0;
  std::span<const uint32_t> between;
  thimble_token closing = 0;
};

class PieceTokenizer {
 public:
  PieceTokenizer() = default;
  // A word of more bytes than `most_tokens` pieces could have is cut in parts.
  PieceTokenizer(const Pieces& pieces, uint32_t most_tokens, Layout& layout);

  // `text` is valid UTF-8. No special token is added.
  void encode(std::string_view text, TokenSink& out);

 private:
  // The best way to cut the word up to some byte.
  struct Cut {
    double score;
    thimble_token token;  // the last
    uint32_t length;      // of that token; 0 if there is no way yet
  };

  [[nodiscard]] CharRole role_of(uint32_t code_point) const;
  [[nodiscard]] size_t end_of_marks(std::string_view text, size_t at) const;
  bool add_replacement(std::string_view characters, TokenSink& out);
  void add_character(std::string_view character, CharRole role, TokenSink& out);
  void end_word(TokenSink& out);
  void cut_greedily(std::string_view word, TokenSink& out) const;
  void find_best_cuts(std::string_view word) const;
  void cut_by_scores(std::string_view word, TokenSink& out);

  const Pieces* pieces_ = nullptr;
  std::span<char> word_;
  std::span<Cut> cuts_;
  size_t word_bytes_ = 0;
  size_t word_characters_ = 0;
  bool after_unknown_ = false;  // Unigram gives one token for a run of unknown characters
};

}  // namespace thimble::core
