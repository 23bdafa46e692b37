#include "runtime/session/drafter.hpp"

#include <algorithm>

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

constexpr uint32_t kCertain = 256;
// A row is drafted if it has this chance of being kept. Each further row of a pass costs about a
// fifth of the first.
constexpr uint32_t kLeastChance = 80;

// For each length of match from 1, its place in Drafter::chances_.
constexpr std::array<uint8_t, 10> kMatchKinds = {0, 1, 2, 3, 3, 4, 4, 4, 4, 5};

struct Guess {
  Token token = kNoToken;
  uint32_t chance = 0;
};

struct EarlierMatch {
  Token next = kNoToken;
  uint32_t length = 0;

  [[nodiscard]] size_t kind() const { return kMatchKinds[length - 1]; }
};

// The longest earlier match of the text's end, and of equals the latest.
EarlierMatch find_earlier_match(std::span<const Token> text) {
  EarlierMatch best;
  const size_t last = text.size() - 1;
  for (size_t end = last; end-- > 0 && best.length < kMatchKinds.size();) {
    uint32_t length = 0;
    while (length <= end && length < kMatchKinds.size() &&
           text[end - length] == text[last - length]) {
      ++length;
    }
    if (length > best.length) best = {text[end + 1], length};
  }
  return best;
}

// The first token of the text that the reply is held to, as the tokenizer would cut it.
Guess guess_forced(const Vocabulary& vocabulary, const Tokenizer& tokenizer,
                   const ReplyReader& reader) {
  std::array<char, 32> bytes;
  std::string_view forced = reader.forced(bytes);
  forced = slice(forced, 0, valid_utf8_size(forced));
  Token first = kNoToken;
  TokenSink sink{.tokens = {&first, 1}, .continues_text = true};
  if (forced.empty() || !tokenizer.encode(forced, false, sink).ok() || sink.count == 0) {
    return {};
  }
  // The model may well take a longer token, which reaches past the forced text.
  const bool is_all = vocabulary.spelling(first).size() == forced.size();
  return {first, is_all ? kCertain / 2 : kCertain * 7 / 8};
}

}  // namespace

uint32_t Drafter::draft(const Model& model, const Tokenizer& tokenizer,
                        std::optional<ReplyReader> reader, std::span<Token> text,
                        uint32_t length) const {
  const Vocabulary& vocabulary = model.vocabulary;
  uint32_t end = length;
  for (uint32_t chance = kCertain; end < text.size(); ++end) {
    Guess guess;
    if (const EarlierMatch match = find_earlier_match(text.first(end)); match.length > 0) {
      guess = {match.next, chances_[match.kind()]};
      if (reader && !ReplyReader(*reader).read(vocabulary, guess.token)) guess = {};
    }
    if (reader) {
      const Guess forced = guess_forced(vocabulary, tokenizer, *reader);
      if (forced.chance > guess.chance) guess = forced;
    }
    chance = chance * guess.chance / kCertain;
    // A reply's last token is never evaluated.
    if (chance < kLeastChance || std::ranges::count(model.end_tokens, guess.token) > 0) break;
    if (reader && (!reader->read(vocabulary, guess.token) || reader->is_finished())) {
      break;
    }
    text[end] = guess.token;
  }
  return end - length;
}

void Drafter::learn(std::span<const Token> text, Token next) {
  const EarlierMatch match = find_earlier_match(text);
  if (match.length == 0) return;
  // A mean in which the latest guess counts for an eighth.
  uint8_t& chance = chances_[match.kind()];
  chance = static_cast<uint8_t>((7 * chance + (match.next == next ? kCertain - 1 : 0)) / 8);
}

}  // namespace thimble::core
