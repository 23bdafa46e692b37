#include "runtime/search/index.hpp"

#include "runtime/base/utf8.hpp"

namespace thimble::core {
namespace {

constexpr Status kContradiction = {THIMBLE_DAMAGED, "the index's tables contradict each other"};

template <typename Struct>
std::span<const Struct> view_structs(const flatbuffers::Vector<const Struct*>* vector) {
  return {reinterpret_cast<const Struct*>(vector->Data()), vector->size()};
}

bool is_part(uint32_t first, uint32_t count, size_t size) {
  return first <= size && count <= size - first;
}

bool is_rarity(float value) { return value >= 0 && value <= 100; }

bool has_sound_passages(const Index& index) {
  const auto is_boundary = [&](uint32_t at) {
    return at == index.text.size() || starts_character(index.text[at]);
  };
  const auto is_within = [&](const schema::Span& span, const schema::Span& outer) {
    return outer.begin() <= span.begin() && span.begin() <= span.end() &&
           span.end() <= outer.end() && is_boundary(span.begin()) && is_boundary(span.end());
  };
  const schema::Span all(0, static_cast<uint32_t>(index.text.size()));
  bool ok = valid_utf8_size(index.text) == index.text.size();
  for (uint32_t number = 0; ok && number < index.passages.size(); ++number) {
    const schema::Passage& passage = index.passages[number];
    ok = is_within(passage.file(), all) && is_within(passage.heading(), all) &&
         is_within(passage.text(), all) && passage.quote_count() >= 1 &&
         passage.quote_count() <= kMostQuotes &&
         is_part(passage.first_quote(), passage.quote_count(), index.quotes.size());
    if (!ok) break;
    for (const schema::Quote& quote : index.quotes_of(number)) {
      ok = ok && is_within(quote.text(), passage.text()) && is_within(quote.lead_in(), all);
    }
  }
  return ok;
}

bool has_sound_terms(const Index& index) {
  const auto is_term = [&](const schema::Term& term) {
    return is_rarity(term.rarity()) &&
           is_part(term.first_posting(), term.posting_count(), index.postings.size());
  };
  const auto is_posting = [&](uint32_t posting) {
    return posting >> kPostingWeightBits < index.passages.size();
  };
  return std::ranges::all_of(index.terms, is_term) &&
         std::ranges::all_of(index.postings, is_posting) &&
         is_rarity(index.stored->unknown_rarity());
}

Status read_reranker(Index& index) {
  const std::span<const std::byte> data = index.file.data();
  const uint64_t offset = index.stored->reranker_offset();
  if (offset > data.size() || offset % kFileAlignment != 0) return kContradiction;
  THIMBLE_TRY(
      index.reranker.read(*index.stored->reranker(), data.subspan(static_cast<size_t>(offset))));
  return index.reranker.is_reranker() ? Status{} : kContradiction;
}

Status read_vectors(Index& index) {
  const schema::Index& stored = *index.stored;
  const std::span<const std::byte> data = index.file.data();
  const auto is_sound = [&](const schema::Matrix* matrix, size_t rows) {
    return matrix != nullptr && is_sound_matrix(*matrix, static_cast<uint32_t>(rows),
                                                index.embedder.shape.hidden_size, data.size());
  };
  const auto is_bad_count = [](uint32_t first, uint32_t end) {
    return end <= first || end - first > kMostTokenVectors;
  };
  const std::span<const uint32_t> firsts = view(stored.first_token_vectors());
  if (firsts.size() != index.passages.size() + 1 ||
      std::ranges::adjacent_find(firsts, is_bad_count) != firsts.end() ||
      !is_sound(stored.token_vectors(), firsts.back()) ||
      !is_sound(stored.quote_embeddings(), index.quotes.size())) {
    return kContradiction;
  }
  index.first_token_vectors = firsts;
  index.token_vectors = to_matrix(stored.token_vectors(), data);
  index.quote_embeddings = to_matrix(stored.quote_embeddings(), data);
  // A passage's panels are multiplied as a matrix of their own, so they must hold their scales.
  return has_row_scales(index.token_vectors.type) ? kContradiction : Status{};
}

}  // namespace

Status Index::open(std::span<const std::byte> bytes) {
  *this = {};
  THIMBLE_TRY(file.open(kIndexFile, bytes, stored));
  if (stored->reranker() == nullptr && stored->token_vectors() == nullptr) {
    return {THIMBLE_UNSUPPORTED, "the index needs a newer version of Thimble"};
  }
  const std::span<const std::byte> data = file.data();
  THIMBLE_TRY(embedder.read(*stored->embedder(), data));
  text = {reinterpret_cast<const char*>(stored->text()->data()), stored->text()->size()};
  passages = view_structs(stored->passages());
  quotes = view_structs(stored->quotes());
  terms = view_structs(stored->terms());
  postings = view(stored->postings());
  if (embedder.is_reranker() || passages.empty() || passages.size() > kMostPassages ||
      !is_finite(stored->threshold()) ||
      !is_sound_matrix(*stored->embeddings(), static_cast<uint32_t>(passages.size()),
                       embedder.shape.hidden_size, data.size()) ||
      !has_sound_passages(*this) || !has_sound_terms(*this)) {
    return kContradiction;
  }
  embeddings = to_matrix(stored->embeddings(), data);
  return stored->reranker() != nullptr ? read_reranker(*this) : read_vectors(*this);
}

}  // namespace thimble::core
