// Runs the embedding model over an index's passages and quotes, and stores what it gives.
#pragma once

#include "runtime/encoder/encoder_pass.hpp"
#include "runtime/search/index.hpp"
#include "tools/encoder/file_image.hpp"
#include "tools/index/builder.hpp"

namespace thimble::tools {

// A question's vectors are exact and the stored ones' errors average out, so few bits do.
inline constexpr core::WeightType kPassageEmbeddingType = core::WeightType::kQ8;
inline constexpr core::WeightType kQuoteEmbeddingType = core::WeightType::kQ4;
inline constexpr core::WeightType kTokenVectorType = core::WeightType::kQ3;

// Reads the passages from `index`, whose text, passages and quotes are filled in. A passage with
// more tokens than the model takes is embedded by its start; the search by words has all of it.
class IndexEmbedder {
 public:
  IndexEmbedder(const HostedEncoder& embedder, const IndexSettings& settings,
                schema::IndexT& index);

  // Of each passage with its heading, as the model reads it.
  [[nodiscard]] std::vector<uint32_t> count_tokens() const;

  // Also adds the token vectors, if the index's `first_token_vectors` has their places.
  void add_passages(FileImage& image);
  void add_quotes(FileImage& image);

 private:
  // Calls work(number, pass) on the threads, for each number in the range.
  template <typename Work>
  void run(core::Range numbers, Work work) const;
  void read_passage(uint32_t number, core::EncoderPass& pass) const;
  [[nodiscard]] std::string_view text_of(const schema::Span& span) const;
  [[nodiscard]] core::Matrix layout(core::WeightType type, size_t rows) const;

  const HostedEncoder& embedder_;
  const IndexSettings& settings_;
  schema::IndexT& index_;
  CallArena arena_;
};

}  // namespace thimble::tools
