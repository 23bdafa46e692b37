#include "tools/index/embedding.hpp"

#include "runtime/api/encoder_calls.hpp"
#include "tools/index/token_vectors.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

constexpr uint32_t kTextsAtOnce = 64;

// Calls visit(range) for each few of `count` texts, and shows the progress.
template <typename Visit>
void in_groups(size_t count, std::string_view what, Visit visit) {
  const Forecast forecast(1);
  Progress progress(join("indexing ", count, ' ', what), count, 1);
  for (uint32_t first = 0; first < count; first += kTextsAtOnce) {
    const core::Range group = {first, std::min(first + kTextsAtOnce, static_cast<uint32_t>(count))};
    visit(group);
    progress.add(group.size());
  }
}

// Threads fill some rows of a matrix side by side. Rows share bytes once they are packed, so one
// thread then stores them all.
class PendingRows {
 public:
  PendingRows(core::Range rows, uint32_t columns)
      : rows_(rows), columns_(columns), values_(size_t{rows.size()} * columns) {}

  std::span<float> at(uint32_t first, uint32_t count = 1) {
    return std::span(values_).subspan((first - rows_.begin) * columns_, count * columns_);
  }
  void store(const schema::MatrixT& matrix, FileImage& image) {
    for (uint32_t row = rows_.begin; row < rows_.end; ++row) {
      image.set_row(matrix, row, at(row), "an embedding");
    }
  }

 private:
  core::Range rows_;
  size_t columns_;
  std::vector<float> values_;
};

}  // namespace

IndexEmbedder::IndexEmbedder(const HostedEncoder& embedder, const IndexSettings& settings,
                             schema::IndexT& index)
    : embedder_(embedder),
      settings_(settings),
      index_(index),
      arena_(embedder.arena(settings.options)) {}

template <typename Work>
void IndexEmbedder::run(core::Range numbers, Work work) const {
  if (settings_.stop.stop_requested()) fail("indexing was stopped");
  const auto run_team = [&](const core::EncoderTeam& team) {
    return team.run(numbers.size(), [&](uint32_t offset, core::EncoderPass& pass) {
      return work(numbers.begin + offset, pass);
    });
  };
  const core::EncoderFile& model = embedder_.inside();
  check(core::in_arena<core::EncoderTeam>(model.file, model.encoder, &arena_.options,
                                          &arena_.memory, run_team),
        embedder_.name());
}

std::string_view IndexEmbedder::text_of(const schema::Span& span) const {
  return {reinterpret_cast<const char*>(index_.text.data()) + span.begin(),
          span.end() - span.begin()};
}

core::Matrix IndexEmbedder::layout(core::WeightType type, size_t rows) const {
  return {nullptr, type, static_cast<uint32_t>(rows), embedder_.info().dimensions};
}

void IndexEmbedder::read_passage(uint32_t number, core::EncoderPass& pass) const {
  pass.start();
  pass.add(text_of(index_.passages[number].heading()));
  pass.add(text_of(index_.passages[number].text()));
  pass.finish();
}

std::vector<uint32_t> IndexEmbedder::count_tokens() const {
  std::vector<uint32_t> counts(index_.passages.size());
  run({0, static_cast<uint32_t>(counts.size())}, [&](uint32_t number, core::EncoderPass& pass) {
    read_passage(number, pass);
    counts[number] = static_cast<uint32_t>(pass.tokens().size());
    return core::Status{};
  });
  return counts;
}

void IndexEmbedder::add_passages(FileImage& image) {
  const std::vector<uint32_t>& firsts = index_.first_token_vectors;
  const bool with_tokens = !firsts.empty();
  const uint32_t size = embedder_.info().dimensions;
  index_.embeddings = image.add_zeros(layout(kPassageEmbeddingType, index_.passages.size()));
  if (with_tokens) index_.token_vectors = image.add_zeros(layout(kTokenVectorType, firsts.back()));

  in_groups(index_.passages.size(), "passages", [&](core::Range group) {
    PendingRows embeddings(group, size);
    PendingRows vectors(
        with_tokens ? core::Range{firsts[group.begin], firsts[group.end]} : core::Range{}, size);
    run(group, [&](uint32_t number, core::EncoderPass& pass) -> core::Status {
      read_passage(number, pass);
      std::span<const float> embedding;
      core::Rows tokens;
      THIMBLE_TRY(pass.embed(embedding, with_tokens ? &tokens : nullptr));
      std::ranges::copy(embedding, embeddings.at(number).begin());
      if (with_tokens) {
        merge_tokens(tokens,
                     {vectors.at(firsts[number], firsts[number + 1] - firsts[number]), size});
      }
      return {};
    });
    embeddings.store(*index_.embeddings, image);
    if (with_tokens) vectors.store(*index_.token_vectors, image);
  });
}

// Without their headings, which the passage's embedding already has.
void IndexEmbedder::add_quotes(FileImage& image) {
  index_.quote_embeddings = image.add_zeros(layout(kQuoteEmbeddingType, index_.quotes.size()));
  in_groups(index_.quotes.size(), "quotes", [&](core::Range group) {
    PendingRows embeddings(group, embedder_.info().dimensions);
    run(group, [&](uint32_t number, core::EncoderPass& pass) -> core::Status {
      pass.start();
      pass.add(text_of(index_.quotes[number].text()));
      pass.finish();
      std::span<const float> embedding;
      THIMBLE_TRY(pass.embed(embedding));
      std::ranges::copy(embedding, embeddings.at(number).begin());
      return {};
    });
    embeddings.store(*index_.quote_embeddings, image);
  });
}

}  // namespace thimble::tools
