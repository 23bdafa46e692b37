#include "tools/index/builder.hpp"

#include "runtime/api/encoder_calls.hpp"
#include "tools/encoder/file_image.hpp"
#include "tools/index/quotes.hpp"
#include "tools/index/terms.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

// With the other tables, this keeps the metadata within its limit of a GiB.
constexpr size_t kMostTextBytes = size_t{256} << 20U;
constexpr double kTolerableUnknownShare = 0.03;
constexpr uint32_t kPassagesAtOnce = 64;

class PassageTables {
 public:
  explicit PassageTables(schema::IndexT& index) : index_(index) {}

  void add(const Passage& passage) {
    if (last_ == nullptr || last_->file != passage.file) file_ = append(passage.file);
    if (last_ == nullptr || last_->heading != passage.heading) heading_ = append(passage.heading);
    last_ = &passage;
    const schema::Span text = append(passage.text);
    const auto placed = [&](Sentence part) {
      return schema::Span(text.begin() + part.begin, text.begin() + part.end);
    };
    const std::vector<Quotable> quotables = quotables_of(passage);
    index_.passages.emplace_back(file_, heading_, text, index_.quotes.size(), quotables.size());
    for (const Quotable& each : quotables) {
      schema::Span lead_in;
      if (each.is_listed) lead_in = each.lead_in ? placed(*each.lead_in) : inner_headings();
      index_.quotes.emplace_back(placed(each.text), lead_in);
    }
  }

 private:
  schema::Span append(std::string_view text) {
    const size_t begin = index_.text.size();
    if (begin + text.size() > kMostTextBytes) fail("an index holds at most 256 MiB of text");
    index_.text.insert(index_.text.end(), text.begin(), text.end());
    return {static_cast<uint32_t>(begin), static_cast<uint32_t>(index_.text.size())};
  }

  // Without the first of several, which is mostly the title of the whole document.
  [[nodiscard]] schema::Span inner_headings() const {
    const size_t between = last_->heading.find(kHeadingSeparator);
    const size_t start = between == std::string::npos ? 0 : between + kHeadingSeparator.size();
    return {heading_.begin() + static_cast<uint32_t>(start), heading_.end()};
  }

  schema::IndexT& index_;
  const Passage* last_ = nullptr;
  schema::Span file_, heading_;
};

// A row for each passage. One with more tokens than the model takes is embedded by its start; the
// search by words still has all of it.
std::vector<float> embed_passages(std::span<const Passage> passages, const HostedEncoder& embedder,
                                  const IndexSettings& settings) {
  const core::EncoderFile& model = embedder.inside();
  const size_t size = embedder.info().dimensions;
  const CallArena arena = embedder.arena(settings.options);
  std::vector<float> rows(passages.size() * size);
  const Forecast forecast(1);
  Progress progress(join("indexing ", passages.size(), " passages"), passages.size(), 1);
  for (size_t first = 0; first < passages.size(); first += kPassagesAtOnce) {
    if (settings.stop.stop_requested()) fail("indexing was stopped");
    const auto embed_one = [&](uint32_t offset, core::EncoderPass& pass) -> core::Status {
      pass.start();
      pass.add(passages[first + offset].heading);
      pass.add(passages[first + offset].text);
      pass.finish();
      std::span<const float> embedding;
      THIMBLE_TRY(pass.embed(embedding));
      std::ranges::copy(embedding, &rows[(first + offset) * size]);
      return {};
    };
    const auto count =
        static_cast<uint32_t>(std::min<size_t>(kPassagesAtOnce, passages.size() - first));
    check(core::in_arena<core::EncoderTeam>(
              model.file, model.encoder, &arena.options, &arena.memory,
              [&](const core::EncoderTeam& team) { return team.run(count, embed_one); }),
          embedder.name());
    progress.add(count);
  }
  return rows;
}

// Returns the offset of its weights.
uint64_t copy_encoder(const HostedEncoder& encoder, FileImage& image,
                      std::unique_ptr<schema::EncoderT>& metadata) {
  const core::EncoderFile& source = encoder.inside();
  metadata.reset(source.encoder.stored->UnPack());
  const uint64_t offset = image.add_bytes(source.file.data());
  check(source.file.while_whole([] { return core::Status{}; }), encoder.name());
  return offset;
}

}  // namespace

posix::Mapping build_index(std::span<const Passage> passages, const HostedEncoder& embedder,
                           const HostedEncoder& reranker, const IndexSettings& settings) {
  if (embedder.info().dimensions == 0)
    fail(embedder.name(), " is a reranker, not an embedding model");
  if (reranker.info().dimensions != 0)
    fail(reranker.name(), " is an embedding model, not a reranker");
  if (passages.size() > core::kMostPassages) {
    fail("an index holds at most ", core::kMostPassages, " passages, and these are ",
         passages.size());
  }
  schema::IndexT index;
  index.threshold = settings.threshold;
  index.language = settings.language;
  index.recipe = settings.recipe;
  PassageTables tables(index);
  for (const Passage& passage : passages) tables.add(passage);
  const double unknown_share = add_terms(passages, embedder.inside().encoder, index);
  if (unknown_share > kTolerableUnknownShare) {
    warn(join(embedder.inside().encoder.name(), " has no token for ",
              std::lround(100 * unknown_share),
              "% of the documents' words, so questions about those will be declined"));
  }

  const std::vector<float> rows = embed_passages(passages, embedder, settings);
  FileImage image;
  copy_encoder(embedder, image, index.embedder);
  index.reranker_offset = copy_encoder(reranker, image, index.reranker);
  index.embeddings = image.add_matrix(
      {nullptr, core::WeightType::kQ8, static_cast<uint32_t>(passages.size()),
       embedder.info().dimensions},
      [&](uint32_t row, std::span<float> values) {
        std::copy_n(&rows[row * values.size()], values.size(), values.begin());
      },
      "an embedding");
  return image.finish(core::kIndexFile, index);
}

}  // namespace thimble::tools
