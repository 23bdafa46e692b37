#include "runtime/search/words.hpp"

#include "codecs/checksum.hpp"

namespace thimble::core {
namespace {

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

// Null if no passage has the token.
const schema::Term* find_term(const Index& index, thimble_token token) {
  const auto found = std::ranges::lower_bound(index.terms, token, {}, &schema::Term::token);
  return found != index.terms.end() && found->token() == token ? &*found : nullptr;
}

// Calls visit(term or null) once for each distinct token.
template <typename Visit>
void for_each_term(const Index& index, std::span<const thimble_token> tokens, Visit visit) {
  for (auto token = tokens.begin(); token != tokens.end(); ++token) {
    if (std::find(tokens.begin(), token, *token) == token) visit(find_term(index, *token));
  }
}

float all_rarity(const Index& index, std::span<const thimble_token> tokens) {
  float sum = 0;
  for_each_term(index, tokens, [&](const schema::Term* term) {
    sum += term != nullptr ? term->rarity() : index.stored->unknown_rarity();
  });
  return sum;
}

}  // namespace

void add_word_scores(const Index& index, std::span<const thimble_token> tokens, float weight,
                     std::span<float> scores) {
  const float most = all_rarity(index, tokens);
  if (most < kTiny) return;
  for_each_term(index, tokens, [&](const schema::Term* term) {
    if (term == nullptr) return;
    const float unit = flush_tiny(weight * term->rarity() / most / kFullPostingWeight);
    for (const uint32_t posting :
         index.postings.subspan(term->first_posting(), term->posting_count())) {
      scores[posting >> kPostingWeightBits] +=
          unit * static_cast<float>(posting & kFullPostingWeight);
    }
  });
}

float unknown_share(const Index& index, std::span<const thimble_token> tokens) {
  float unknown = 0;
  for_each_term(index, tokens, [&](const schema::Term* term) {
    if (term == nullptr) unknown += index.stored->unknown_rarity();
  });
  return flush_tiny(unknown) / std::max(all_rarity(index, tokens), kTiny);
}

uint32_t word_key(std::string_view word) {
  std::array<char, 5> start{};
  for (size_t i = 0; i < std::min(word.size(), start.size()); ++i) {
    start[i] = is_capital(word[i]) ? static_cast<char>(word[i] - 'A' + 'a') : word[i];
  }
  return static_cast<uint32_t>(checksum_of(start));
}

bool names_something_unknown(const Index& index, std::string_view question) {
  bool is_first = true;
  bool has_unknown = false;
  bool has_lower_case = false;  // or else capitals say nothing
  for_each_word(question, [&](std::string_view word) {
    if (std::exchange(is_first, false)) return;
    has_lower_case |= word[0] >= 'a' && word[0] <= 'z';
    has_unknown |= word.size() > 1 && is_capital(word[0]) &&
                   !std::ranges::binary_search(view(index.stored->word_keys()), word_key(word));
  });
  return has_unknown && has_lower_case;
}

}  // namespace thimble::core
