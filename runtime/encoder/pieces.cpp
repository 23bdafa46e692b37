#include "runtime/encoder/pieces.hpp"

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

constexpr std::string_view kWordStart = "\xE2\x96\x81";  // Unigram's U+2581
constexpr std::string_view kWithinWord = "##";           // WordPiece's
constexpr size_t kLongestCharacter = 4;

}  // namespace

Status Pieces::read(const schema::Pieces& stored, uint32_t vocabulary) {
  if (stored.model() > schema::PieceModel::MAX) {
    return {THIMBLE_UNSUPPORTED, "the encoder's tokenizer needs a newer version of Thimble"};
  }
  *this = {.is_unigram = stored.model() == schema::PieceModel::Unigram,
           .classes = view(stored.classes()),
           .replaced = Texts(*stored.replaced()),
           .replacements = Texts(*stored.replacements()),
           .spellings = Texts(*stored.spellings()),
           .tokens = view(stored.tokens()),
           .scores = view(stored.scores()),
           .unknown = stored.unknown(),
           .unknown_score = stored.unknown_score(),
           .longest_word = stored.longest_word(),
           .opening = stored.opening(),
           .between = view(stored.between()),
           .closing = stored.closing()};
  const auto is_token = [&](uint32_t token) { return token < vocabulary; };
  bool ok = replaced.is_sound() && replacements.is_sound() && spellings.is_sound() &&
            replaced.size() == replacements.size() && tokens.size() == spellings.size() &&
            scores.size() == (is_unigram ? tokens.size() : 0) && longest_word <= kLongestWord &&
            !classes.empty() && classes[0] >> kCharRoleBits == 0 &&
            std::ranges::is_sorted(classes) && std::ranges::all_of(tokens, is_token) &&
            between.size() <= 2 && std::ranges::all_of(between, is_token) && is_token(unknown) &&
            is_token(opening) && is_token(closing);
  for (uint32_t i = 0; ok && i < spellings.size(); ++i) ok = spellings[i].size() <= kLongestPiece;
  return ok ? Status{} : damaged("the encoder's tokenizer is malformed");
}

// Text with no spaces, such as Chinese, is one long word to Unigram.
PieceTokenizer::PieceTokenizer(const Pieces& pieces, uint32_t most_tokens, Layout& layout)
    : pieces_(&pieces) {
  const size_t longest = pieces.is_unigram ? kWordStart.size() + most_tokens * kLongestPiece
                                           : pieces.longest_word * kLongestCharacter;
  word_ = layout.take<char>(longest + kLongestCharacter);
  cuts_ = layout.take<Cut>(pieces.is_unigram ? longest + kLongestCharacter + 1 : 0);
}

CharRole PieceTokenizer::role_of(uint32_t code_point) const {
  constexpr uint32_t kRoleMask = (1U << kCharRoleBits) - 1;
  const auto after =
      std::ranges::upper_bound(pieces_->classes, code_point << kCharRoleBits | kRoleMask);
  return static_cast<CharRole>(after[-1] & kRoleMask);
}

size_t PieceTokenizer::end_of_marks(std::string_view text, size_t at) const {
  while (at < text.size()) {
    const Utf8Char next = read_utf8(text, at);
    if (role_of(next.code_point) != CharRole::kMark) break;
    at += next.size;
  }
  return at;
}

void PieceTokenizer::encode(std::string_view text, TokenSink& out) {
  word_bytes_ = word_characters_ = 0;
  after_unknown_ = false;
  for (size_t at = 0; at < text.size();) {
    const Utf8Char first = read_utf8(text, at);
    const bool takes_marks = role_of(first.code_point) != CharRole::kControl;
    const size_t end = takes_marks ? end_of_marks(text, at + first.size) : at + first.size;
    if (end - at > first.size && end - at <= kLongestReplaced &&
        add_replacement(slice(text, at, end), out)) {
      at = end;
    }
    while (at < end) {
      const Utf8Char next = read_utf8(text, at);
      const std::string_view character = slice(text, at, at + next.size);
      if (!add_replacement(character, out)) add_character(character, role_of(next.code_point), out);
      at += next.size;
    }
  }
  end_word(out);
}

// False if the table has nothing for any start of the characters.
bool PieceTokenizer::add_replacement(std::string_view characters, TokenSink& out) {
  PrefixWalk walk(pieces_->replaced);
  for (size_t at = 0; !walk.is_whole(); ++at) {
    if (at == characters.size() || !walk.read(characters[at])) return false;
  }
  const std::string_view text = pieces_->replacements[walk.first()];
  for (size_t at = 0; at < text.size();) {
    const size_t end = at + read_utf8(text, at).size;
    add_character(slice(text, at, end), text[at] == ' ' ? CharRole::kSpace : CharRole::kKept, out);
    at = end;
  }
  return true;
}

void PieceTokenizer::add_character(std::string_view character, CharRole role, TokenSink& out) {
  if (role == CharRole::kDropped) return;
  if (role == CharRole::kSpace || role == CharRole::kAlone) end_word(out);
  if (role == CharRole::kSpace) return;
  const auto append = [&](std::string_view bytes) {
    if (word_bytes_ + bytes.size() > word_.size()) return;  // WordPiece only counts the rest
    std::ranges::copy(bytes, word_.data() + word_bytes_);
    word_bytes_ += bytes.size();
  };
  if (pieces_->is_unigram && word_characters_ == 0) append(kWordStart);
  if (pieces_->is_unigram && word_bytes_ + character.size() > word_.size()) {
    cut_by_scores({word_.data(), word_bytes_}, out);
    word_bytes_ = 0;
  }
  append(character);
  ++word_characters_;
  if (role == CharRole::kAlone) end_word(out);
}

void PieceTokenizer::end_word(TokenSink& out) {
  const std::string_view word(word_.data(), word_bytes_);
  if (pieces_->is_unigram) {
    cut_by_scores(word, out);
  } else if (word_characters_ > pieces_->longest_word) {
    out.add(pieces_->unknown);
  } else {
    cut_greedily(word, out);
  }
  word_bytes_ = word_characters_ = 0;
  after_unknown_ = false;
}

// Takes the longest piece each time. If none fits somewhere, the whole word is unknown.
void PieceTokenizer::cut_greedily(std::string_view word, TokenSink& out) const {
  const size_t count_before = out.count;
  for (size_t begin = 0; begin < word.size();) {
    PrefixWalk walk(pieces_->spellings);
    if (begin > 0) walk.read(kWithinWord);
    size_t end = begin;
    thimble_token token = pieces_->unknown;
    for (size_t at = begin; at < word.size() && walk.read(word[at]); ++at) {
      if (!walk.is_whole()) continue;
      end = at + 1;
      token = pieces_->tokens[walk.first()];
    }
    if (end == begin) {
      out.count = count_before;
      end = word.size();
    }
    out.add(token);
    begin = end;
  }
}

// Viterbi's search. A character that is no piece by itself may be the unknown token.
void PieceTokenizer::find_best_cuts(std::string_view word) const {
  std::fill_n(cuts_.begin(), word.size() + 1, Cut{});
  for (size_t begin = 0; begin < word.size();) {
    const auto offer = [&](size_t end, thimble_token token, double score) {
      const double total = cuts_[begin].score + score;
      if (cuts_[end].length != 0 && total <= cuts_[end].score) return;
      cuts_[end] = {total, token, static_cast<uint32_t>(end - begin)};
    };
    const size_t next_character = begin + read_utf8(word, begin).size;
    bool is_known = false;
    PrefixWalk walk(pieces_->spellings);
    for (size_t at = begin; at < word.size() && walk.read(word[at]); ++at) {
      if (!walk.is_whole()) continue;
      offer(at + 1, pieces_->tokens[walk.first()],
            static_cast<double>(pieces_->scores[walk.first()]));
      is_known |= at + 1 == next_character;
    }
    if (!is_known) offer(next_character, pieces_->unknown, pieces_->unknown_score);
    begin = next_character;
  }
}

void PieceTokenizer::cut_by_scores(std::string_view word, TokenSink& out) {
  find_best_cuts(word);
  // The best cuts lead back from the end. Each is moved to where it begins, to be read forwards.
  Cut later{};
  size_t at = word.size();
  while (at > 0) {
    std::swap(later, cuts_[at]);
    at -= later.length;
  }
  cuts_[0] = later;
  for (; at < word.size(); at += cuts_[at].length) {
    const bool is_unknown = cuts_[at].token == pieces_->unknown;
    if (!is_unknown || !after_unknown_) out.add(cuts_[at].token);
    after_unknown_ = is_unknown;
  }
}

}  // namespace thimble::core
