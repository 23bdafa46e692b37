#include "tools/encoder/piece_tables.hpp"

#include <map>

#include "runtime/encoder/pieces.hpp"
#include "tools/encoder/normaliser.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

// How much less likely than the rarest piece Unigram takes an unknown character to be.
constexpr double kUnknownPenalty = 10;

struct Piece {
  uint32_t token;
  float score;
};
using PiecesBySpelling = std::map<std::string_view, Piece>;

void require_type(const JsonView& part, std::string_view type) {
  const std::string_view given = part["type"].string_or("missing");
  if (given != type) part.refuse(join("is ", given, ", and only ", type, " is supported here"));
}

PiecesBySpelling read_word_pieces(const JsonDocument& tokenizer, schema::PiecesT& tables) {
  const JsonView model = tokenizer["model"];
  require_type(tokenizer["normalizer"], "BertNormalizer");
  require_type(tokenizer["pre_tokenizer"], "BertPreTokenizer");
  if (model["continuing_subword_prefix"].string_or("##") != "##") {
    model["continuing_subword_prefix"].refuse("must be ##");
  }
  add_bert_normaliser(tokenizer["normalizer"], tables);
  PiecesBySpelling pieces;
  for (const auto& [spelling, token] : model["vocab"].members()) {
    pieces[spelling] = {token.count_or(0), 0};
  }
  tables.unknown = static_cast<uint32_t>(model["vocab"][model["unk_token"].string()].count());
  const JsonView longest_word = model["max_input_chars_per_word"];
  tables.longest_word = longest_word.count_or(100);
  if (tables.longest_word > core::kLongestWord) {
    longest_word.refuse(join("must be at most ", core::kLongestWord));
  }
  return pieces;
}

PiecesBySpelling read_unigram(const JsonDocument& tokenizer, schema::PiecesT& tables) {
  const JsonView model = tokenizer["model"];
  require_type(tokenizer["normalizer"], "Precompiled");
  const std::vector<JsonView> steps = tokenizer["pre_tokenizer"]["pretokenizers"].items();
  if (steps.size() != 2 || steps[0]["type"].string() != "WhitespaceSplit" ||
      steps[1]["type"].string() != "Metaspace" || steps[1]["replacement"].string() != "\u2581" ||
      !steps[1]["add_prefix_space"].flag(true) ||
      steps[1]["prepend_scheme"].string_or("always") != "always") {
    tokenizer["pre_tokenizer"].refuse("must be WhitespaceSplit and then Metaspace, as in XLM-R");
  }
  if (model["byte_fallback"].flag(false)) model["byte_fallback"].refuse("is not supported");
  add_precompiled_normaliser(tokenizer["normalizer"], tables);
  tables.model = schema::PieceModel::Unigram;
  PiecesBySpelling pieces;
  double lowest = 0;
  uint32_t token = 0;
  for (const JsonView& entry : model["vocab"].items()) {
    const std::vector<JsonView> pair = entry.items();
    if (pair.size() != 2) entry.refuse("must be a piece and its score");
    const double score = pair[1].number();
    if (std::abs(score) > 1e30) pair[1].refuse("is out of range");
    pieces[pair[0].string()] = {token++, static_cast<float>(score)};
    lowest = std::min(lowest, score);
  }
  tables.unknown = static_cast<uint32_t>(model["unk_id"].count());
  tables.unknown_score = lowest - kUnknownPenalty;
  return pieces;
}

// Returns the type id of the second text.
uint32_t read_pair_template(const JsonView& processor, schema::PiecesT& tables) {
  require_type(processor, "TemplateProcessing");
  const auto token_of = [&](const JsonView& item) {
    const JsonView ids = processor["special_tokens"][item["SpecialToken"]["id"].string()]["ids"];
    if (ids.items().size() != 1) ids.refuse("must be one token");
    return ids.items()[0].count_or(0);
  };
  const std::vector<JsonView> single = processor["single"].items();
  const std::vector<JsonView> pair = processor["pair"].items();
  if (single.size() != 3 || pair.size() < 5 || pair.size() > 6 ||
      token_of(pair.front()) != token_of(single.front()) ||
      token_of(pair.back()) != token_of(single.back())) {
    processor.refuse("must put one token before and one after the texts, as BERT's does");
  }
  tables.opening = token_of(single.front());
  tables.closing = token_of(single.back());
  for (size_t i = 2; i + 2 < pair.size(); ++i) tables.between.push_back(token_of(pair[i]));
  return pair[pair.size() - 2]["Sequence"]["type_id"].count_or(0);
}

}  // namespace

std::unique_ptr<schema::TextsT> no_texts() {
  auto texts = std::make_unique<schema::TextsT>();
  texts->starts = {0};
  return texts;
}

void add_text(std::string_view text, schema::TextsT& texts) {
  texts.bytes.insert(texts.bytes.end(), text.begin(), text.end());
  texts.starts.push_back(static_cast<uint32_t>(texts.bytes.size()));
}

ImportedPieces import_pieces(const JsonDocument& tokenizer, uint32_t vocabulary) {
  auto tables = std::make_unique<schema::PiecesT>();
  const JsonView model = tokenizer["model"];
  // The oldest files do not name their type.
  const std::string_view type =
      model["type"].string_or(model["vocab"].is_array() ? "Unigram" : "WordPiece");
  if (type != "WordPiece" && type != "Unigram") {
    model["type"].refuse(join("is ", type, ", and an encoder's must be WordPiece or Unigram"));
  }
  PiecesBySpelling pieces =
      type == "Unigram" ? read_unigram(tokenizer, *tables) : read_word_pieces(tokenizer, *tables);
  for (const JsonView& added : tokenizer["added_tokens"].items()) {
    if (!added["special"].flag(false)) added.refuse("is an added word, which is not supported");
    pieces.erase(added["content"].string());
  }
  tables->spellings = no_texts();
  for (const auto& [spelling, piece] : pieces) {
    if (piece.token >= vocabulary) model["vocab"].refuse("has more tokens than the model");
    if (spelling.size() > core::kLongestPiece) {
      model["vocab"].refuse(join("has a piece of more than ", core::kLongestPiece, " bytes"));
    }
    add_text(spelling, *tables->spellings);
    tables->tokens.push_back(piece.token);
    if (type == "Unigram") tables->scores.push_back(piece.score);
  }
  const uint32_t second_segment = read_pair_template(tokenizer["post_processor"], *tables);
  std::vector<uint32_t> special = tables->between;
  special.insert(special.end(), {tables->unknown, tables->opening, tables->closing});
  if (std::ranges::max(special) >= vocabulary) {
    fail(tokenizer.name(), ": it has a special token that the model does not");
  }
  return {std::move(tables), second_segment};
}

}  // namespace thimble::tools
