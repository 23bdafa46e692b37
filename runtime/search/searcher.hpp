// Finds the passages that answer a question, the sentences that decide it, and whether the evidence
// is enough. Each stage looks more closely at fewer passages:
//
//                   with a reranker                      with none
//   all of them     by their embeddings and their words  the same
//   12 candidates   by the reranker                      by their token vectors and their quotes
//   4 finalists     a quote at a time, by both encoders
//   3 sources
//
// docs/search.md says on what data the weights were chosen.
#pragma once

#include <optional>

#include "runtime/encoder/encoder_team.hpp"
#include "runtime/search/index.hpp"
#include "runtime/search/stored_vectors.hpp"
#include "runtime/thimble_search.h"

namespace thimble::core {

class Searcher {
 public:
  Searcher(const Index& index, const EncoderSettings& settings, Layout& layout);

  Status set_heartbeat(Heartbeat heartbeat);

  // Both are valid UTF-8. `earlier` is empty unless the question follows up on it.
  Status search(std::string_view question, std::string_view earlier, thimble_answer& answer);

 private:
  struct Candidate {
    uint32_t passage;
    float cosine;
    float match;     // of its embedding and its words
    float rank;      // what it is sorted by
    float evidence;  // that it answers the question at all
    uint32_t quote;  // the best of a finalist's
  };

  Status count_tokens(std::string_view text, size_t& count) const;
  Status read_question(float& doubt) const;
  template <typename Visit>
  Status embed_question(Visit visit);
  Status match_all();
  void choose_candidates();
  void report(std::span<const Candidate> finalists, float needed, thimble_answer& answer) const;

  // With no reranker.
  Status compare_vectors(const StoredVectors& vectors);
  void compare_reading(const StoredVectors& vectors, bool is_alone);

  // With one.
  Status rerank_candidates(const EncoderTeam& rerankers);
  Status score_quotes(const EncoderTeam& rerankers, std::span<const Candidate> finalists,
                      bool only_chosen);
  Status choose_quotes(const EncoderTeam& rerankers, std::span<Candidate> finalists);
  Status add_cosine(EncoderPass& pass, std::span<const std::string_view> parts, float& score) const;
  // The reranker's logit for a heading and what is under it.
  Status logit_of(EncoderPass& pass, std::span<const std::string_view> parts, float& logit) const;

  // A follow-up is read in two ways, after the earlier question and alone, and scores are the mean.
  // Alone it means little, and after the other it would find only that one's passage again.
  [[nodiscard]] uint32_t readings() const { return earlier_.empty() ? 1 : 2; }
  void start_with_question(uint32_t reading, EncoderPass& pass) const;

  const Index& index_;
  const Backend* backend_;
  bool has_threads_;
  Heartbeat heartbeat_;
  EncoderTeam embedders_;
  std::optional<EncoderTeam> rerankers_;
  std::optional<StoredVectors> vectors_;  // in their place
  std::span<float> cosines_, matches_;    // for each passage
  std::span<float> embedding_;            // of the question
  std::span<ActivationStrip> strips_;     // of that
  std::span<Candidate> candidates_;
  Rows quote_scores_;  // for each finalist
  // Of the reading that was embedded last, if there is no reranker. They lie in its pass.
  std::span<const float> reading_embedding_;
  Rows reading_tokens_;
  std::string_view question_, earlier_;
};

}  // namespace thimble::core
