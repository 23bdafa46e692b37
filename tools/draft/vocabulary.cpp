#include "tools/draft/vocabulary.hpp"

#include <map>
#include <set>

#include "runtime/base/utf8.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using core::kNoToken;
using core::Token;
using Tokens = std::vector<Token>;

// Every field of a model that names tokens, but for those of its merges.
std::vector<std::span<Token>> token_lists(schema::ModelT& model) {
  schema::TokenizerT& tables = *model.tokenizer;
  std::vector<std::span<Token>> lists = {
      tables.byte_tokens, tables.added, tables.control, model.end_tokens, {&tables.bos, 1}};
  if (schema::ChatT* chat = model.chat.get()) {
    for (Token* token : {&chat->turn_start, &chat->turn_end, &chat->header_end, &chat->bos}) {
      lists.emplace_back(token, 1);
    }
    if (chat->custom)
      lists.insert(lists.end(), {chat->custom->markers, chat->custom->shown_tokens});
    if (chat->tools) lists.emplace_back(chat->tools->markers);
  }
  return lists;
}

class Selection {
 public:
  Selection(const schema::TokenizerT& tables, uint32_t size) : tables_(tables), size_(size) {
    if (tables.split != schema::SplitPattern::SentencePiece) return;
    for (const Token atom : tables.atoms) characters_[spelling_in(tables, atom)] = atom;
  }

  [[nodiscard]] const std::set<Token>& kept() const { return kept_; }

  void require(Token token) {
    if (token != kNoToken) kept_.insert(token);
  }

  // False if there is no room for it and its parts.
  bool offer(Token token) {
    if (kept_.contains(token)) return true;
    if (kept_.size() >= size_) return false;
    std::set<Token> needed = ancestry(token);
    std::erase_if(needed, [&](Token part) { return kept_.contains(part); });
    if (kept_.size() + needed.size() > size_) return false;
    kept_.merge(needed);
    return true;
  }

 private:
  // The bytes, or SentencePiece's characters, that merging starts from.
  [[nodiscard]] Tokens symbols_of(std::string_view text) const {
    Tokens symbols;
    while (!text.empty()) {
      const auto character = characters_.find(text.substr(0, core::read_utf8(text, 0).size));
      const bool is_known = character != characters_.end();
      symbols.push_back(is_known ? character->second
                                 : tables_.byte_tokens[static_cast<uint8_t>(text[0])]);
      text.remove_prefix(is_known ? character->first.size() : 1);
    }
    std::erase(symbols, kNoToken);
    return symbols;
  }

  // kNoToken if the two do not merge.
  [[nodiscard]] uint32_t rank_of(Token left, Token right) const {
    const auto first = tables_.merge_rights.begin();
    const auto end = first + tables_.merge_starts[left + 1];
    const auto found = std::lower_bound(first + tables_.merge_starts[left], end, right);
    return found != end && *found == right ? tables_.merge_ranks[static_cast<size_t>(found - first)]
                                           : kNoToken;
  }

  // The token, and all that its spelling passes through as it is merged.
  [[nodiscard]] std::set<Token> ancestry(Token token) const {
    Tokens symbols = symbols_of(spelling_in(tables_, token));
    std::set<Token> all(symbols.begin(), symbols.end());
    all.insert(token);
    while (true) {
      std::pair<uint32_t, size_t> lowest = {kNoToken, 0};
      for (size_t i = 0; i + 1 < symbols.size(); ++i) {
        lowest = std::min(lowest, {rank_of(symbols[i], symbols[i + 1]), i});
      }
      const auto [rank, at] = lowest;
      if (rank == kNoToken) return all;
      all.insert(symbols[at] = tables_.merge_results[rank]);
      symbols.erase(symbols.begin() + static_cast<ptrdiff_t>(at + 1));
    }
  }

  const schema::TokenizerT& tables_;
  uint32_t size_;
  std::map<std::string_view, Token> characters_;
  std::set<Token> kept_;
};

Tokens commonest_first(const Tokens& text) {
  std::map<Token, size_t> counts;
  for (const Token token : text) ++counts[token];
  Tokens tokens;
  for (const auto& [token, count] : counts) tokens.push_back(token);
  std::ranges::stable_sort(tokens, std::greater(), [&](Token token) { return counts[token]; });
  return tokens;
}

Tokens choose_tokens(Draft& draft, uint32_t size, const std::vector<Tokens>& texts) {
  const schema::TokenizerT& tables = *draft.model.tokenizer;
  Selection selection(tables, size);
  for (const std::span<Token> list : token_lists(draft.model)) {
    for (const Token token : list) selection.require(token);
  }
  if (selection.kept().size() > size) {
    fail("this model's bytes and special tokens alone need --vocabulary ", selection.kept().size());
  }
  for (const Tokens& text : texts) {
    size_t left_out = 0;
    for (const Token token : commonest_first(text)) left_out += selection.offer(token) ? 0U : 1U;
    if (left_out > 0 && &text == texts.data()) {
      warn(
          join(left_out,
               " tokens of --keep-text do not fit in the vocabulary, and will be spelt in pieces"));
    }
  }
  for (const Token token : tables.merge_results) selection.offer(token);
  for (Token token = 0; token < draft.shape.vocabulary; ++token) selection.offer(token);
  return {selection.kept().begin(), selection.kept().end()};
}

// `numbers` has each old token's new number, or kNoToken.
void rebuild_tables(schema::TokenizerT& tables, const Tokens& kept, const Tokens& numbers) {
  const schema::TokenizerT old = tables;
  std::vector<uint32_t> ranks;
  tables.merge_results.clear();
  for (const Token result : old.merge_results) {
    const bool is_kept = numbers[result] != kNoToken;
    ranks.push_back(is_kept ? static_cast<uint32_t>(tables.merge_results.size()) : kNoToken);
    if (is_kept) tables.merge_results.push_back(numbers[result]);
  }

  tables.bytes.clear();
  tables.merge_rights.clear();
  tables.merge_ranks.clear();
  tables.starts = tables.merge_starts = {0};
  for (const Token token : kept) {
    const std::string_view spelling = spelling_in(old, token);
    tables.bytes.insert(tables.bytes.end(), spelling.begin(), spelling.end());
    tables.starts.push_back(static_cast<uint32_t>(tables.bytes.size()));
    for (uint32_t i = old.merge_starts[token]; i < old.merge_starts[token + 1]; ++i) {
      const Token right = numbers[old.merge_rights[i]];
      if (right == kNoToken || ranks[old.merge_ranks[i]] == kNoToken) continue;
      tables.merge_rights.push_back(right);
      tables.merge_ranks.push_back(ranks[old.merge_ranks[i]]);
    }
    tables.merge_starts.push_back(static_cast<uint32_t>(tables.merge_rights.size()));
  }
  for (Token& atom : tables.atoms) atom = numbers[atom];
  std::erase(tables.atoms, kNoToken);
}

}  // namespace

void prune_vocabulary(Draft& draft, uint32_t size, const std::vector<Tokens>& texts) {
  if (size >= draft.shape.vocabulary) return;
  const Tokens kept = choose_tokens(draft, size, texts);
  Tokens numbers(draft.shape.vocabulary, kNoToken);
  for (Token token = 0; token < kept.size(); ++token) numbers[kept[token]] = token;

  rebuild_tables(*draft.model.tokenizer, kept, numbers);
  for (const std::span<Token> list : token_lists(draft.model)) {
    for (Token& token : list) token = token == kNoToken ? kNoToken : numbers[token];
  }
  draft.model.vocabulary = draft.shape.vocabulary = static_cast<uint32_t>(kept.size());
  for (const size_t index : draft.matrices_of(draft.shape.layers)) {
    Draft::PendingMatrix& matrix = draft.matrices[index];
    matrix.stored->rows = draft.shape.vocabulary;
    matrix.reader = reordered(matrix.reader, kept);
  }
  if (draft.table) {
    draft.table->stored->rows = draft.shape.vocabulary * draft.shape.record_rows();
    draft.table->reader = reordered(draft.table->reader, kept);
    draft.model.per_layer->checksums.resize(kept.size());
  }
}

}  // namespace thimble::tools
