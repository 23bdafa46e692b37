#include "tools/index/terms.hpp"

#include <cmath>
#include <set>

#include "runtime/search/words.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// BM25's usual k1 and b.
constexpr double kSaturation = 1.2;
constexpr double kLengthWeight = 0.75;
constexpr uint32_t kLongestPassageTokens = 4096;

struct Occurrences {
  uint32_t passage, count;
};

// By token: punctuation and special tokens are not.
std::vector<bool> which_are_words(const core::Encoder& embedder) {
  std::vector<bool> is_word(embedder.shape.vocabulary);
  const core::Pieces& pieces = embedder.pieces;
  for (uint32_t i = 0; i < pieces.spellings.size(); ++i) {
    core::for_each_word(pieces.spellings[i],
                        [&](std::string_view) { is_word[pieces.tokens[i]] = true; });
  }
  return is_word;
}

float rarity_of(size_t having, size_t passages) {
  const auto with = static_cast<double>(having);
  return static_cast<float>(
      std::log1p((static_cast<double>(passages) - with + 0.5) / (with + 0.5)));
}

std::vector<uint32_t> word_keys_of(std::span<const Passage> passages) {
  std::set<uint32_t> keys;
  for (const Passage& passage : passages) {
    for (const std::string* text : {&passage.heading, &passage.text}) {
      core::for_each_word(*text, [&](std::string_view word) { keys.insert(core::word_key(word)); });
    }
  }
  return {keys.begin(), keys.end()};
}

// Calls visit(passage, token) for each token, in order.
template <typename Visit>
void for_each_token(std::span<const Passage> passages, const core::Pieces& pieces, Visit visit) {
  core::Layout counter;
  std::ignore = core::PieceTokenizer(pieces, kLongestPassageTokens, counter);
  posix::Mapping scratch;
  check(scratch.map_arena(counter.used(), false));
  core::Layout layout(scratch.bytes().data());
  core::PieceTokenizer tokenizer(pieces, kLongestPassageTokens, layout);
  std::vector<Token> room(kLongestPassageTokens);
  for (uint32_t number = 0; number < passages.size(); ++number) {
    core::TokenSink tokens{room};
    tokenizer.encode(passages[number].heading, tokens);
    tokenizer.encode(passages[number].text, tokens);
    for (const Token token : tokens.kept()) visit(number, token);
  }
}

}  // namespace

double add_terms(std::span<const Passage> passages, const core::Encoder& embedder,
                 schema::IndexT& index) {
  const std::vector<bool> is_word = which_are_words(embedder);
  std::vector<std::vector<Occurrences>> by_token(is_word.size());
  std::vector<uint32_t> lengths(passages.size());
  double words = 0;
  double unknown = 0;
  for_each_token(passages, embedder.pieces, [&](uint32_t passage, Token token) {
    if (token == embedder.pieces.unknown) ++unknown;
    if (!is_word[token]) return;
    std::vector<Occurrences>& found = by_token[token];
    if (found.empty() || found.back().passage != passage) found.push_back({passage, 0});
    ++found.back().count;
    ++lengths[passage];
    ++words;
  });

  const double mean_length = words / static_cast<double>(passages.size());
  for (Token token = 0; token < by_token.size(); ++token) {
    const std::vector<Occurrences>& found = by_token[token];
    if (is_word[token] && found.empty()) continue;
    index.terms.emplace_back(token, is_word[token] ? rarity_of(found.size(), passages.size()) : 0,
                             index.postings.size(), found.size());
    for (const auto [passage, count] : found) {
      const double length = 1 - kLengthWeight + kLengthWeight * lengths[passage] / mean_length;
      const double weight = count / (count + kSaturation * length);
      index.postings.push_back(
          passage << core::kPostingWeightBits |
          static_cast<uint32_t>(std::lround(weight * core::kFullPostingWeight)));
    }
  }
  index.unknown_rarity = rarity_of(0, passages.size());
  index.word_keys = word_keys_of(passages);
  return unknown / std::max(words + unknown, 1.0);
}

}  // namespace thimble::tools
