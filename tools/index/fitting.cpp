#include "tools/index/fitting.hpp"

#include "tools/index/embedding.hpp"
#include "tools/index/token_vectors.hpp"
#include "tools/util/format.hpp"

namespace thimble::tools {
namespace {

using enum core::WeightType;

// From the finest. Layers of 3 bits would move the scores too far for the thresholds to hold.
constexpr std::array<IndexDetail, 9> kDetails = {{{},
                                                  {{kQ8, kQ8, kQ8}},
                                                  {{kQ6, kQ5, kQ8}},
                                                  {{kQ5, kQ4, kQ8}},
                                                  {{kQ5, kQ3, kQ8}},
                                                  {{kQ5, kQ3, kQ8}, 3},
                                                  {{kQ4, kQ3, kQ8}},
                                                  {{kQ4, kQ3, kQ8}, 4},
                                                  {{kQ4, kQ3, kQ8}, 8}}};

// The header, the fields that are still to be filled in, and the padding between the parts.
constexpr uint64_t kSlackBytes = 1024;

// All of the metadata but the checksums.
uint64_t metadata_bytes(const schema::IndexT& index, const core::Encoder& embedder) {
  schema::IndexT whole = index;
  whole.embedder.reset(embedder.stored->UnPack());
  whole.embeddings = std::make_unique<schema::MatrixT>();
  whole.first_token_vectors.resize(index.passages.size() + 1);
  whole.data_checksums.resize(1);
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceDefaults(true);
  builder.Finish(schema::Index::Pack(builder, &whole));
  return builder.GetSize() + kSlackBytes;
}

}  // namespace

// Measured on the tuning handbooks, for up to 8 tokens a vector.
float IndexDetail::lost_evidence() const {
  return 0.4F * static_cast<float>(tokens_per_vector - kUsualTokensPerVector);
}

IndexDetail fit_index(const schema::IndexT& index, const core::Encoder& embedder,
                      std::span<const uint32_t> token_counts, uint64_t most_bytes) {
  if (most_bytes == 0) return kDetails[0];
  const auto rows_bytes = [&](core::WeightType type, size_t rows) {
    return FileImage::room_for(
        {nullptr, type, static_cast<uint32_t>(rows), embedder.shape.hidden_size});
  };
  const uint64_t metadata = metadata_bytes(index, embedder);
  uint64_t bytes = 0;
  for (const IndexDetail& detail : kDetails) {
    const uint32_t vectors = place_token_vectors(token_counts, detail.tokens_per_vector).back();
    const uint64_t data = narrowed_bytes(embedder, detail.widths) +
                          rows_bytes(kPassageEmbeddingType, index.passages.size()) +
                          rows_bytes(kQuoteEmbeddingType, index.quotes.size()) +
                          rows_bytes(kTokenVectorType, vectors);
    bytes = metadata + data + data / core::kChecksumBytes * sizeof(uint64_t);
    if (bytes <= most_bytes) return detail;
  }
  fail("the index does not fit ", byte_size(most_bytes), ": at its smallest it takes ", bytes,
       " bytes (", byte_size(bytes), "), of which the weights of ", embedder.name(), " are ",
       byte_size(narrowed_bytes(embedder, kDetails.back().widths)));
}

}  // namespace thimble::tools
