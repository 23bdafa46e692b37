#include "tools/index/builder.hpp"

#include "tools/index/embedding.hpp"
#include "tools/index/fitting.hpp"
#include "tools/index/quotes.hpp"
#include "tools/index/terms.hpp"
#include "tools/index/token_vectors.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

// With the other tables, this keeps the metadata within its limit of a GiB.
constexpr size_t kMostTextBytes = size_t{256} << 20U;
constexpr double kTolerableUnknownShare = 0.03;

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

// Fails if its file has changed while it was read.
void check_still_whole(const HostedEncoder& encoder) {
  check(encoder.inside().file.while_whole([] { return core::Status{}; }), encoder.name());
}

// Returns the offset of its weights.
uint64_t copy_encoder(const HostedEncoder& encoder, FileImage& image,
                      std::unique_ptr<schema::EncoderT>& metadata) {
  const core::EncoderFile& source = encoder.inside();
  metadata.reset(source.encoder.stored->UnPack());
  const uint64_t offset = image.add_bytes(source.file.data());
  check_still_whole(encoder);
  return offset;
}

void add_with_reranker(const HostedEncoder& embedder, const HostedEncoder& reranker,
                       const IndexSettings& settings, schema::IndexT& index, FileImage& image) {
  copy_encoder(embedder, image, index.embedder);
  index.reranker_offset = copy_encoder(reranker, image, index.reranker);
  IndexEmbedder(embedder, settings, index).add_passages(image);
}

void add_with_vectors(const HostedEncoder& embedder, const IndexSettings& settings,
                      schema::IndexT& index, FileImage& image) {
  IndexEmbedder embedding(embedder, settings, index);
  const core::Encoder& model = embedder.inside().encoder;
  const std::vector<uint32_t> token_counts = embedding.count_tokens();
  const IndexDetail detail = fit_index(index, model, token_counts, settings.most_bytes);
  index.threshold -= detail.lost_evidence();
  index.first_token_vectors = place_token_vectors(token_counts, detail.tokens_per_vector);
  index.embedder = add_narrowed(model, detail.widths, image);
  check_still_whole(embedder);
  embedding.add_passages(image);
  embedding.add_quotes(image);
}

}  // namespace

posix::Mapping build_index(std::span<const Passage> passages, const HostedEncoder& embedder,
                           const HostedEncoder* reranker, const IndexSettings& settings) {
  if (embedder.info().dimensions == 0)
    fail(embedder.name(), " is a reranker, not an embedding model");
  if (reranker != nullptr && reranker->info().dimensions != 0)
    fail(reranker->name(), " is an embedding model, not a reranker");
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

  FileImage image;
  if (reranker != nullptr) {
    add_with_reranker(embedder, *reranker, settings, index, image);
  } else {
    add_with_vectors(embedder, settings, index, image);
  }
  return image.finish(core::kIndexFile, index);
}

}  // namespace thimble::tools
