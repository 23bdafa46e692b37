#include "runtime/session/loop_watch.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace thimble::core {
namespace {

constexpr size_t kPhraseTokens = 4;
constexpr uint32_t kFreeRepeats = 2;
constexpr uint32_t kStuckTokens = 96;
constexpr uint8_t kMostUnjudged = 8;
// Of the reply. It bounds the work for each token.
constexpr size_t kWatchedTokens = 4096;

enum class TokenKind : uint8_t { kWord, kNumber, kPunctuation };

bool is_decimal(char byte) { return byte >= '0' && byte <= '9'; }
bool is_latin(char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z'); }

TokenKind kind_of_token(const Vocabulary& vocabulary, Token token) {
  const std::string_view spelling = vocabulary.spelling(token);
  TokenKind kind = spelling.empty() ? TokenKind::kWord : TokenKind::kPunctuation;
  for (const char byte : spelling) {
    if (is_latin(byte) || static_cast<uint8_t>(byte) >= 0x80) return TokenKind::kWord;
    if (is_decimal(byte)) kind = TokenKind::kNumber;
  }
  return kind;
}

// How often the phrase that ends `text` ends in [begin, end) too, counted up to `enough`.
uint64_t count_phrase(const Vocabulary& vocabulary, std::span<const Token> text, size_t begin,
                      size_t end, bool skips_numbers, uint64_t enough) {
  // Moves to the token before. A list's number is short, so a long one is not skipped whole.
  const auto step_back = [&](size_t& at) {
    for (size_t skipped = 0; at > 0; ++skipped) {
      const bool is_number = kind_of_token(vocabulary, text[--at]) == TokenKind::kNumber;
      if (!skips_numbers || !is_number || skipped == kMostUnjudged) return true;
    }
    return false;
  };
  uint64_t count = 0;
  for (size_t candidate = end; candidate-- > begin && count < enough;) {
    if (text[candidate] != text.back()) continue;
    size_t theirs = candidate;
    size_t ours = text.size() - 1;
    size_t same = 1;
    while (same < kPhraseTokens && step_back(theirs) && step_back(ours) &&
           text[theirs] == text[ours]) {
      ++same;
    }
    if (same == kPhraseTokens) ++count;
  }
  return count;
}

// The last message of a chat, roughly, or all of a text: back to the first marker that has a few
// words after it.
std::span<const Token> last_message(const Vocabulary& vocabulary, std::span<const Token> prompt) {
  constexpr size_t kLeastTokens = 6;
  size_t plain = 0;
  for (size_t at = prompt.size(); at-- > 0;) {
    const bool is_marker = vocabulary.printed(prompt[at]).empty();
    if (is_marker && plain >= kLeastTokens) return prompt.subspan(at);
    plain = is_marker ? 0 : plain + 1;
  }
  return prompt;
}

// The most that an English number with this word in it is taken to be, or 0.
uint32_t count_of_word(std::string_view word) {
  struct NumberWord {
    std::array<char, 10> word;
    uint16_t most;
  };
  static constexpr std::array<NumberWord, 23> kWords = {
      {{{"twice"}, 2},   {{"thrice"}, 3},    {{"three"}, 3},      {{"four"}, 4},
       {{"five"}, 5},    {{"six"}, 6},       {{"seven"}, 7},      {{"eight"}, 8},
       {{"nine"}, 9},    {{"ten"}, 10},      {{"eleven"}, 11},    {{"twelve"}, 12},
       {{"dozen"}, 24},  {{"twenty"}, 29},   {{"thirty"}, 39},    {{"forty"}, 49},
       {{"fifty"}, 59},  {{"sixty"}, 69},    {{"seventy"}, 79},   {{"eighty"}, 89},
       {{"ninety"}, 99}, {{"hundred"}, 500}, {{"thousand"}, 5000}}};
  for (const NumberWord& entry : kWords) {
    if (word == entry.word.data()) return entry.most;
  }
  return word.ends_with("teen") ? 19 : 0;
}

// The largest number in these tokens that could be a count of repeats, rows or items. One from
// 1900 on is more likely a year or a code, unless it is round. "12 by 12" and "12x12" are 144.
uint32_t largest_count(const Vocabulary& vocabulary, std::span<const Token> tokens) {
  constexpr uint32_t kTooLarge = 100001;
  uint32_t largest = 0;
  uint32_t number = 0;
  uint32_t last = 0;    // the number before, if no other word has come since
  uint32_t factor = 1;  // of the next number
  std::array<char, 10> word{};
  size_t letters = 0;
  const auto read = [&](char byte) {
    if (is_decimal(byte)) {
      number = std::min(number * 10 + static_cast<uint32_t>(byte - '0'), kTooLarge);
    } else if (number > 0) {
      const uint64_t product = uint64_t{number} * std::exchange(factor, 1);
      last = number < 1900 || number % 100 == 0
                 ? static_cast<uint32_t>(std::min<uint64_t>(product, kTooLarge))
                 : 0;
      largest = std::max(largest, last);
      number = 0;
    }
    if (is_latin(byte)) {
      if (letters < word.size()) word[letters++] = static_cast<char>(byte | 0x20);
    } else if (letters > 0) {
      const std::string_view whole(word.data(), letters);
      largest = std::max(largest, count_of_word(whole));
      factor = whole == "by" || whole == "x" ? std::max<uint32_t>(last, 1) : 1;
      last = 0;
      letters = 0;
    }
  };
  for (size_t i = 0; i <= tokens.size(); ++i) {
    for (const char byte : i < tokens.size() ? vocabulary.spelling(tokens[i]) : " ") read(byte);
  }
  return largest;
}

// Whether closing its strings and brackets would complete the reply. If not, the grammar may be
// what makes it go on, as for an array with minItems.
bool could_close(Matcher grammar) {
  for (uint32_t i = 0; i < 2 * kGrammarDepth && !grammar.is_complete(); ++i) {
    constexpr std::string_view kClosers = "\"]}";
    const auto* closer = std::ranges::find_if(
        kClosers, [&](char byte) { return grammar.would_take(static_cast<uint8_t>(byte)); });
    if (closer == kClosers.end() || !grammar.advance({closer, 1})) return false;
  }
  return grammar.is_complete();
}

}  // namespace

LoopWatch::LoopWatch(const Vocabulary& vocabulary, std::span<const Token> prompt)
    : prompt_tokens_(static_cast<uint32_t>(prompt.size())) {
  const uint32_t asked = largest_count(vocabulary, last_message(vocabulary, prompt));
  // A model counts badly, so it may overshoot a little.
  allowed_repeats_ = kFreeRepeats + asked + asked / 4;
}

bool LoopWatch::is_worn_out(const Vocabulary& vocabulary, std::span<const Token> text,
                            bool skips_numbers) const {
  const size_t last = text.size() - 1;
  const size_t first = std::max<size_t>(prompt_tokens_, last - std::min(last, kWatchedTokens));
  const uint64_t repeats = count_phrase(vocabulary, text, first, last, skips_numbers, UINT64_MAX);
  const uint64_t rounds = repeats / allowed_repeats_;
  // Each time that the prompt has the phrase earns the reply as many repeats again.
  return count_phrase(vocabulary, text, 0, prompt_tokens_, skips_numbers, rounds) < rounds;
}

bool LoopWatch::is_stuck(const Vocabulary& vocabulary, std::span<const Token> text,
                         const Matcher* grammar) {
  const TokenKind kind = kind_of_token(vocabulary, text.back());
  const bool starts_number =
      kind == TokenKind::kNumber && (text.size() == prompt_tokens_ + size_t{1} ||
                                     kind_of_token(vocabulary, text[text.size() - 2]) != kind);
  if (starts_number && line_numbers_ < 2) ++line_numbers_;
  if (vocabulary.spelling(text.back()).find('\n') != std::string_view::npos) line_numbers_ = 0;

  if (!is_worn_out(vocabulary, text, kind == TokenKind::kWord)) {
    // A line's first number may only count the lines. Any other is news, as in a table.
    const bool is_news =
        kind == TokenKind::kWord || (kind == TokenKind::kNumber && line_numbers_ > 1);
    if (is_news) {
      stale_tokens_ /= 2;
      needless_tokens_ = unjudged_tokens_ = 0;
    } else if (unjudged_tokens_ < kMostUnjudged) {
      ++unjudged_tokens_;
    }
    return false;
  }
  stale_tokens_ += 1U + unjudged_tokens_;
  unjudged_tokens_ = 0;
  if (stale_tokens_ < kStuckTokens) return false;
  return grammar == nullptr || (could_close(*grammar) && ++needless_tokens_ >= kStuckTokens / 2);
}

}  // namespace thimble::core
