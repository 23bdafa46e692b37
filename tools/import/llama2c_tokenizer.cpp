// The file does not say how many tokens it has. All is little-endian.
//
//   | the longest token's bytes: uint32 | and for each token: | score: float32 | bytes: uint32 |
//   text |
#include "tools/import/llama2c_tokenizer.hpp"

#include "codecs/numeric.hpp"
#include "tools/import/tokenizer_builder.hpp"
#include "tools/util/failure.hpp"

namespace thimble::tools {
namespace {

[[noreturn]] void refuse_as_tokenizer(const Path& path) {
  const bool is_sentencepiece = path.extension() == ".model";
  fail(path.string(), ": this is not a llama2.c tokenizer, such as tokenizer.bin or tok512.bin",
       is_sentencepiece ? ". llama2.c's tokenizer.py makes one from a SentencePiece model" : "");
}

void read_scored_pieces(const Path& path, std::span<const std::byte> rest, TokenizerSource& out) {
  const auto take = [&](size_t bytes) {
    if (rest.size() < bytes)
      fail(path.string(), ": the tokenizer is cut short, after ", out.pieces.size(), " tokens");
    const std::byte* start = rest.data();
    rest = rest.subspan(bytes);
    return start;
  };
  const auto longest = core::load<uint32_t>(take(sizeof(uint32_t)));
  if (longest == 0 || longest > 0xFFFF) refuse_as_tokenizer(path);
  while (!rest.empty()) {
    const auto score = core::load<float>(take(sizeof(float)));
    const auto size = core::load<uint32_t>(take(sizeof(uint32_t)));
    if (size == 0 || size > longest || !core::is_finite(score)) refuse_as_tokenizer(path);
    const std::string_view text(reinterpret_cast<const char*>(take(size)), size);
    out.pieces.push_back({text, Piece::Kind::kNormal});
    out.scores.push_back(score);
  }
}

}  // namespace

std::unique_ptr<schema::TokenizerT> import_llama2c_tokenizer(const Path& file,
                                                             uint32_t vocabulary) {
  const posix::Mapping contents = map_file(file);
  const std::span<const std::byte> bytes = contents.bytes();
  refuse_lfs_pointer(bytes, file.string());
  TokenizerSource source{.splitting = {.pattern = schema::SplitPattern::SentencePiece,
                                       .dummy_space = schema::DummySpace::EveryStretch},
                         .bos = kLlama2cBos};
  read_scored_pieces(file, bytes, source);
  if (source.pieces.size() != vocabulary) {
    fail(file.string(), ": it has ", source.pieces.size(), " tokens, but the checkpoint has ",
         vocabulary, ". Give the tokenizer that the model was trained with");
  }
  if (vocabulary <= kLlama2cEos) refuse_as_tokenizer(file);
  // The file puts line breaks around the last two, to print them.
  source.pieces[0] = {"<unk>", Piece::Kind::kControl};
  source.pieces[kLlama2cBos] = {"<s>", Piece::Kind::kControl};
  source.pieces[kLlama2cEos] = {"</s>", Piece::Kind::kControl};
  return build_tokenizer(source, file.string());
}

}  // namespace thimble::tools
