#include "tools/import/gguf_tokenizer.hpp"

#include <algorithm>

#include "tools/import/chat_template.hpp"
#include "tools/import/tokenizer_builder.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

using schema::SplitPattern;

struct GgufSplit {
  std::string_view name;
  Splitting splitting;
  bool adds_bos = false;  // unless the file says
};

// GGUF has only a name for the pre-tokenizer. The rest is as in that family's tokenizer.json.
constexpr Splitting kLlama3 = {.pattern = SplitPattern::Llama3, .whole_words = true};
constexpr GgufSplit kSentencePiece = {"", {SplitPattern::SentencePiece}, true};
constexpr GgufSplit kGgufSplits[] = {
    {"gpt-2", {SplitPattern::Gpt2}},
    {"smollm", {SplitPattern::SmolLm}},
    {"qwen2", {.pattern = SplitPattern::Qwen2, .nfc = true}},
    {"deepseek-r1-qwen", {.pattern = SplitPattern::Qwen2, .nfc = true}},
    {"qwen35", {.pattern = SplitPattern::Qwen2, .marks_are_letters = true, .nfc = true}},
    {"llama-bpe", kLlama3, true},
    {"llama3", kLlama3, true},
    {"lfm2", kLlama3, true},
};

GgufValue setting(const Gguf& file, const char* key) { return file[join("tokenizer.ggml.", key)]; }

const GgufSplit& find_split(const Gguf& file) {
  const GgufValue model = setting(file, "model");
  if (model.string() == "llama") {
    if (setting(file, "add_space_prefix").count_or(1) == 0) return kSentencePiece;
    model.refuse(
        "is SentencePiece with a space before the text, as in Llama 2, which is not supported. "
        "Take a model of a supported family");
  }
  if (model.string() != "gpt2")
    model.refuse(
        join("is \"", model.string().substr(0, 80), "\", but only gpt2 and llama are supported"));
  const GgufValue pre = setting(file, "pre");
  std::string known;
  for (const GgufSplit& split : kGgufSplits) {
    if (split.name == pre.string_or("")) return split;
    known += join(known.empty() ? "" : ", ", split.name);
  }
  pre.refuse(join("is \"", pre.string_or("").substr(0, 80),
                  "\", a pre-tokenizer that is not recognised; Thimble has ", known,
                  ". Pack the Hugging Face model instead, whose tokenizer.json spells it out"));
}

std::vector<Piece> read_pieces(const Gguf& file, uint32_t vocabulary) {
  // The kind of each of GGUF's token types, from 1: normal, unknown, control, user-defined, unused,
  // byte.
  constexpr std::array kKinds = {Piece::Kind::kNormal, Piece::Kind::kControl, Piece::Kind::kControl,
                                 Piece::Kind::kAdded,  Piece::Kind::kUnused,  Piece::Kind::kNormal};
  const GgufValue tokens = setting(file, "tokens");
  const GgufValue listed_types = setting(file, "token_type");
  if (tokens.size > vocabulary)
    tokens.refuse(
        join("has ", tokens.size, " tokens, but the embedding has ", vocabulary, " rows"));
  if (listed_types.present && listed_types.size != tokens.size)
    listed_types.refuse("must have one entry for each token");
  const std::vector<std::string_view> texts = tokens.strings();
  const std::vector<double> types = listed_types.numbers();
  std::vector<Piece> pieces(vocabulary);
  for (size_t i = 0; i < texts.size(); ++i) {
    const double type = types.empty() ? 1 : types[i];
    if (type < 1 || type > kKinds.size()) listed_types.refuse(join("has the unknown type ", type));
    pieces[i] = {texts[i], kKinds.at(static_cast<size_t>(type) - 1)};
  }
  return pieces;
}

}  // namespace

void import_gguf_text(const Gguf& file, const std::string& chat, schema::ModelT& model) {
  const std::string_view kind = setting(file, "model").string_or("none");
  if (kind == "none" || kind == "no_vocab") return;
  const GgufSplit& split = find_split(file);
  TokenizerSource source{split.splitting, read_pieces(file, model.vocabulary)};
  if (split.splitting.pattern == SplitPattern::SentencePiece) {
    const GgufValue scores = setting(file, "scores");
    if (scores.size != setting(file, "tokens").size)
      scores.refuse("must have one entry for each token");
    for (const double score : scores.numbers())
      source.scores.push_back(static_cast<float>(std::clamp(score, -1e30, 1e30)));
  } else {
    for (const std::string_view merge : setting(file, "merges").strings())
      source.merges.push_back(split_merge(merge));
  }
  const auto token = [&](const char* key) { return setting(file, key).count_or(core::kNoToken); };
  const auto spelling = [&](const char* key) {
    return std::string(token(key) < model.vocabulary ? source.pieces[token(key)].text : "");
  };
  if (setting(file, "add_bos_token").count_or(split.adds_bos ? 1 : 0) != 0) {
    source.bos = token("bos_token_id");
    if (source.bos >= model.vocabulary)
      setting(file, "bos_token_id").refuse("is missing, or outside the vocabulary");
  }
  model.tokenizer = build_tokenizer(source, file.name());

  ChatTemplate given{std::nullopt, spelling("bos_token_id"), spelling("eos_token_id")};
  if (const GgufValue stated = file["tokenizer.chat_template"]; stated.present)
    given.source = stated.string();
  model.chat = import_chat_format(given, *model.tokenizer, chat);
  model.end_tokens = {token("eos_token_id"), token("eot_token_id"), token("eom_token_id")};
  // The file has room for one end token, where generation_config.json lists these too.
  for (const char* name : {"<|endoftext|>", "<|end_of_text|>", "<|eom_id|>", "<eos>"})
    model.end_tokens.push_back(control_token(*model.tokenizer, name));
}

}  // namespace thimble::tools
