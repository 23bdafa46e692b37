#include "runtime/search/stored_vectors.hpp"

namespace thimble::core {

StoredVectors::StoredVectors(const Index& index, const Backend* backend, Layout& layout)
    : index_(index),
      backend_(backend),
      strips_(layout.take<ActivationStrip>(index.token_vectors.strips())),
      products_(layout.take<float>(kMostTokenVectors + kPanelRows)),
      quote_(layout.take<float>(index.quote_embeddings.columns)) {}

float StoredVectors::match_tokens(uint32_t passage, Rows question, Heartbeat heartbeat) const {
  const Range own = index_.token_vectors_of(passage);
  const uint32_t skipped = own.begin % kPanelRows;
  Matrix panels = index_.token_vectors;
  panels.data += own.begin / kPanelRows * panels.panel_bytes();
  panels.rows = skipped + own.size();

  float sum = 0;
  float all_weight = 0;
  for (uint32_t token = 0; token < question.count(); ++token) {
    const std::span<const float> row = question[token];
    backend_->quantize(row, strips_.data());
    heartbeat.multiply(*backend_, panels, {row.data(), strips_.data(), 1}, products_.data());
    const float nearest = std::ranges::max(products_.subspan(skipped, own.size()));
    const float weight = flush_tiny(dot(row, row));
    // The product already has the row's length as a factor.
    sum += flush_tiny(nearest) * std::sqrt(weight);
    all_weight += weight;
  }
  return flush_tiny(sum / std::max(all_weight, kTiny));
}

float StoredVectors::quote_cosine(uint32_t passage, uint32_t quote,
                                  std::span<const float> embedding) const {
  unpack_row(index_.quote_embeddings, index_.passages[passage].first_quote() + quote, quote_);
  return flush_tiny(dot(quote_, embedding));
}

}  // namespace thimble::core
