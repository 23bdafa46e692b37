// The input is an index's metadata, with that of its encoders; the weights behind it stay the
// same. If it opens, it is searched.
#include "runtime/base/utf8.hpp"
#include "tests/fuzz/fuzz.hpp"
#include "tests/support/encoders.hpp"
#include "tools/encoder/file_image.hpp"
#include "tools/encoder/piece_tables.hpp"

namespace thimble::testing {
namespace {

constexpr uint32_t kSeedWidth = 32;
constexpr uint32_t kSeedVocabulary = 16;
constexpr uint32_t kSeedPositions = 64;

std::unique_ptr<schema::TextsT> seed_texts(std::initializer_list<std::string_view> sorted) {
  auto texts = tools::no_texts();
  for (const std::string_view text : sorted) tools::add_text(text, *texts);
  return texts;
}

std::unique_ptr<schema::PiecesT> seed_pieces(schema::PieceModel model) {
  const auto from = [](uint32_t code_point, core::CharRole role) {
    return code_point << core::kCharRoleBits | static_cast<uint32_t>(role);
  };
  auto pieces = std::make_unique<schema::PiecesT>();
  pieces->model = model;
  pieces->classes = {from(0, core::CharRole::kControl),  from(' ', core::CharRole::kSpace),
                     from('!', core::CharRole::kAlone),  from('A', core::CharRole::kKept),
                     from(0x300, core::CharRole::kMark), from(0x370, core::CharRole::kDropped)};
  pieces->replaced = seed_texts({"\n", "A", "e\xCC\x81"});
  pieces->replacements = seed_texts({" ", "a b", "é"});
  pieces->spellings = seed_texts({"##a", "##b", "a", "ab", "b", "é", "▁", "▁a"});
  pieces->tokens = {4, 5, 6, 7, 8, 9, 10, 11};
  if (model == schema::PieceModel::Unigram) pieces->scores = {-1, -2, -3, -4, -5, -6, -7, -8};
  pieces->longest_word = 5;
  pieces->opening = 1;
  pieces->between = {2};
  pieces->closing = 2;
  return pieces;
}

// Small, so that most mutations fall on structure and not on the inside of a table.
HostedEncoder seed_encoder(schema::Pooling pooling, schema::PieceModel model) {
  core::Random random(1);
  tools::FileImage image;
  const auto matrix = [&](uint32_t rows, uint32_t columns) {
    const auto fill = [&](uint32_t /*row*/, std::span<float> values) {
      for (float& value : values) value = normal(random) / 4;
    };
    return image.add_matrix({nullptr, core::WeightType::kQ8, rows, columns}, fill, "a matrix");
  };
  const auto dense = [&](uint32_t rows = kSeedWidth, uint32_t columns = kSeedWidth) {
    auto made = std::make_unique<schema::DenseT>();
    made->matrix = matrix(rows, columns);
    made->bias.resize(rows);
    if (columns == core::kRotatedChannels) made->gains.assign(columns, 0.125F);
    return made;
  };
  const auto norm = [] {
    auto made = std::make_unique<schema::LayerNormT>();
    made->scale = made->bias = std::vector<float>(kSeedWidth, 0.5F);
    return made;
  };
  schema::EncoderFileT root;
  schema::EncoderT& encoder = *(root.encoder = std::make_unique<schema::EncoderT>());
  encoder.hidden_size = kSeedWidth;
  encoder.ffn_size = core::kRotatedChannels;
  encoder.heads = 1;
  encoder.norm_epsilon = 1e-5F;
  encoder.pieces = seed_pieces(model);
  encoder.embedding = matrix(kSeedVocabulary, kSeedWidth);
  encoder.positions = matrix(kSeedPositions, kSeedWidth);
  encoder.segments.resize(size_t{2} * kSeedWidth);
  encoder.embedding_norm = norm();
  auto& layer = *encoder.layers.emplace_back(std::make_unique<schema::EncoderLayerT>());
  for (auto* part : {&layer.query, &layer.key, &layer.value, &layer.output}) *part = dense();
  layer.up = dense(encoder.ffn_size, kSeedWidth);
  layer.down = dense(kSeedWidth, encoder.ffn_size);
  layer.attention_norm = norm();
  layer.ffn_norm = norm();
  encoder.pooling = pooling;
  if (pooling == schema::Pooling::Score) {
    encoder.pooler = dense();
    encoder.score_weights.assign(kSeedWidth, 0.5F);
  }
  return {image.finish(core::kEncoderFile, root), "seed"};
}

// With a reranker and without.
const std::array<posix::Mapping, 2>& seed_indexes() {
  const auto build = [](bool has_reranker) {
    const HostedEncoder reranker =
        seed_encoder(schema::Pooling::Score, schema::PieceModel::WordPiece);
    return tools::build_index(
        std::array{passage_of("a", "Aab é. Ba."), passage_of("b › é", "b:\n- ab")},
        seed_encoder(schema::Pooling::Mean, schema::PieceModel::Unigram),
        has_reranker ? &reranker : nullptr, {});
  };
  static const std::array files = {build(true), build(false)};
  return files;
}

core::Container parts_of_seed(const posix::Mapping& file) {
  core::Container parts;
  check(core::open_container(core::kIndexFile, file.bytes(), parts));
  return parts;
}

// Returns whether the search succeeded.
bool search_with_metadata(std::span<const std::byte> input, std::span<const std::byte> weights) {
  const std::vector<std::byte> file = file_around(core::kIndexFile, input, weights);

  thimble_index index;
  if (thimble_index_open(&index, file.data(), file.size(), nullptr) != THIMBLE_OK) return false;
  for (bool done = false; !done;) {
    if (thimble_index_verify(&index, &done, nullptr) != THIMBLE_OK) return false;
  }
  Options options;
  options.backend = input.size() % 3 == 0 ? "scalar" : "auto";
  uint64_t planned = 0;
  require(thimble_index_plan(&index, &options, &planned, nullptr) == THIMBLE_OK);
  if (planned > 4U << 20U) return false;
  const auto size = static_cast<size_t>(planned);
  const std::unique_ptr<void, void (*)(void*)> arena(std::aligned_alloc(64, size), std::free);
  const thimble_memory memory = {sizeof memory, arena.get(), size, nullptr, 0};
  const thimble_question asked = {sizeof asked, as_text("abe\xCC\x81 Ab aaaaaa?"),
                                  as_text(input.size() % 2 == 0 ? "" : "b\n☃"), 0};
  Found found;
  if (thimble_search(&index, &options, &memory, &asked, &found, nullptr) != THIMBLE_OK)
    return false;
  for (const thimble_source& source : std::span(found.sources, found.source_count)) {
    for (const thimble_text text :
         {source.file, source.heading, source.text, source.quote, source.lead_in}) {
      require(core::valid_utf8_size(view_of(text)) == text.size);
    }
    require(source.text.text <= source.quote.text &&
            source.quote.text + source.quote.size <= source.text.text + source.text.size);
  }
  return true;
}

}  // namespace
}  // namespace thimble::testing

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  for (const auto& file : thimble::testing::seed_indexes()) {
    const auto parts = thimble::testing::parts_of_seed(file);
    thimble::testing::require(thimble::testing::search_with_metadata(parts.metadata, parts.data));
    thimble::testing::write_seed(std::to_string(parts.checksum).c_str(), parts.metadata);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  for (const auto& file : thimble::testing::seed_indexes()) {
    thimble::testing::search_with_metadata(std::as_bytes(std::span(data, size)),
                                           thimble::testing::parts_of_seed(file).data);
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
