#include "runtime/search/searcher.hpp"

#include "runtime/search/words.hpp"

namespace thimble::core {
namespace {

constexpr uint32_t kCandidates = 12;
constexpr uint32_t kFinalists = 4;
constexpr size_t kLongestQuestionBytes = 8192;
constexpr uint32_t kLongestQuestionTokens = 128;  // with no reranker
constexpr uint32_t kSpecialTokens = 2;            // around a text

// What the words add to a cosine.
constexpr float kWordsWeight = 0.6F;
// The rest are in the unit of the reranker's logits.
constexpr float kMatchWeight = 10;
constexpr float kCosineWeight = 30;
// A long question matches some passage by chance, so it needs more evidence.
constexpr size_t kShortQuestionTokens = 10;
constexpr float kDoubtPerToken = 0.5F;
constexpr float kMostDoubtOfLength = 5;
constexpr float kDoubtOfUnknownName = 4;

// With no reranker. They are scaled so that a point of strictness does about as much as with one.
constexpr float kTokensWeight = 40;
constexpr float kPassageWeight = 10;
constexpr float kQuoteWeight = 10;
constexpr float kSharedWordsWeight = 4;
constexpr float kDoubtOfUnknownWords = 8;
constexpr float kUsualUnknownShare = 0.375F;  // in the questions that lie at the threshold
// A short document lacks even common words, so there an unknown one says less.
constexpr float kPassagesWithCommonWords = 128;

constexpr Status kNonFiniteEmbedding = {THIMBLE_NON_FINITE,
                                        "the index has an embedding that is not finite"};

// Keeps the order of equals, so that every build gives the same.
template <typename Item, typename Key>
void sort_descending(std::span<Item> items, Key key) {
  for (size_t next = 1; next < items.size(); ++next) {
    for (size_t at = next; at > 0 && key(items[at]) > key(items[at - 1]); --at) {
      std::swap(items[at], items[at - 1]);
    }
  }
}

thimble_text to_text(std::string_view text) { return {text.data(), text.size()}; }

// With no reranker, only a question and an earlier one ever go through a model.
EncoderSettings settings_for_embedder(const Index& index, EncoderSettings settings) {
  if (index.has_reranker()) return settings;
  settings.tasks = {};
  settings.limits.tokens =
      std::min(settings.limits.tokens, 2 * kLongestQuestionTokens + kSpecialTokens);
  return settings;
}

}  // namespace

Searcher::Searcher(const Index& index, const EncoderSettings& settings, Layout& layout)
    : index_(index),
      backend_(settings.backend),
      has_threads_(settings.tasks.threads > 1),
      embedders_(index.embedder, settings_for_embedder(index, settings), layout),
      cosines_(layout.take<float>(index.passages.size())),
      matches_(layout.take<float>(index.passages.size())),
      embedding_(layout.take<float>(index.embeddings.columns)),
      strips_(layout.take<ActivationStrip>(index.embeddings.strips())),
      candidates_(layout.take<Candidate>(std::min<size_t>(kCandidates, index.passages.size()))) {
  if (index.has_reranker()) {
    rerankers_.emplace(index.reranker, settings, layout);
    quote_scores_ = {layout.take<float>(uint64_t{kFinalists} * kMostQuotes), kMostQuotes};
  } else {
    vectors_.emplace(index, backend_, layout);
  }
}

Status Searcher::set_heartbeat(Heartbeat heartbeat) {
  if (heartbeat.call != nullptr && has_threads_) {
    return invalid("a search with a heartbeat runs on one thread");
  }
  heartbeat_ = heartbeat;
  embedders_.first().set_heartbeat(heartbeat);
  if (rerankers_) rerankers_->first().set_heartbeat(heartbeat);
  return {};
}

// For a reranker, a question may take a quarter of a pair, which leaves room for an earlier one and
// a passage.
Status Searcher::count_tokens(std::string_view text, size_t& count) const {
  if (text.size() > kLongestQuestionBytes) {
    return {THIMBLE_INPUT_TOO_LONG, "the question has too many bytes", text.size(),
            kLongestQuestionBytes};
  }
  EncoderPass& pass = rerankers_ ? rerankers_->first() : embedders_.first();
  pass.start();
  pass.add(text);
  count = pass.finish() - kSpecialTokens;
  const uint32_t context = embedders_.most_tokens();
  const uint32_t most = rerankers_ ? std::min(context, rerankers_->most_tokens()) / 4
                                   : std::min(context - kSpecialTokens, kLongestQuestionTokens);
  if (count <= most) return {};
  return {THIMBLE_INPUT_TOO_LONG, "the question has too many tokens", count, most};
}

// Checks the question and the earlier one. `doubt` is the evidence that it needs beyond the usual.
Status Searcher::read_question(float& doubt) const {
  size_t earlier_tokens = 0;
  size_t tokens = 0;
  THIMBLE_TRY(count_tokens(earlier_, earlier_tokens));
  THIMBLE_TRY(count_tokens(question_, tokens));
  if (trimmed(question_).empty()) return invalid("the question is empty");
  const size_t room = embedders_.most_tokens() - kSpecialTokens;
  if (earlier_tokens + tokens > room) {
    return {THIMBLE_INPUT_TOO_LONG, "the question and the earlier one have too many tokens",
            earlier_tokens + tokens, room};
  }
  if (rerankers_) {
    const size_t extra_tokens = tokens - std::min(tokens, kShortQuestionTokens);
    doubt = std::min(static_cast<float>(extra_tokens) * kDoubtPerToken, kMostDoubtOfLength);
  } else {
    const float unknown = unknown_share(index_, embedders_.first().tokens());
    const float trust =
        std::min(static_cast<float>(index_.passages.size()) / kPassagesWithCommonWords, 1.0F);
    doubt = kDoubtOfUnknownWords * trust * (unknown - kUsualUnknownShare);
  }
  if (names_something_unknown(index_, question_)) doubt += kDoubtOfUnknownName;
  return {};
}

void Searcher::start_with_question(uint32_t reading, EncoderPass& pass) const {
  pass.start();
  if (reading == 1) pass.add(earlier_);
  pass.add(question_);
}

// Makes `embedding_` that of the question, and calls visit(tokens, share) for each reading.
template <typename Visit>
Status Searcher::embed_question(Visit visit) {
  const float share = 1.0F / static_cast<float>(readings());
  std::ranges::fill(embedding_, 0.0F);
  EncoderPass& pass = embedders_.first();
  for (uint32_t reading = 0; reading < readings(); ++reading) {
    start_with_question(reading, pass);
    pass.finish();
    visit(pass.tokens(), share);
    THIMBLE_TRY(pass.embed(reading_embedding_, vectors_ ? &reading_tokens_ : nullptr));
    for (size_t i = 0; i < embedding_.size(); ++i) {
      embedding_[i] = flush_tiny(embedding_[i] + reading_embedding_[i] * share);
    }
  }
  return {};
}

Status Searcher::match_all() {
  std::ranges::fill(matches_, 0.0F);
  THIMBLE_TRY(embed_question([&](std::span<const thimble_token> tokens, float share) {
    add_word_scores(index_, tokens, kWordsWeight * share, matches_);
  }));
  backend_->quantize(embedding_, strips_.data());
  heartbeat_.multiply(*backend_, index_.embeddings, {embedding_.data(), strips_.data(), 1},
                      cosines_.data());
  add_to(matches_, cosines_);
  return is_finite(max_abs(matches_)) ? Status{} : kNonFiniteEmbedding;
}

void Searcher::choose_candidates() {
  size_t count = 0;
  for (uint32_t passage = 0; passage < matches_.size(); ++passage) {
    if (count == candidates_.size() && matches_[passage] <= candidates_.back().match) continue;
    count = std::min(count + 1, candidates_.size());
    candidates_[count - 1] = {passage, cosines_[passage], matches_[passage]};
    sort_descending(candidates_.first(count), [](const Candidate& each) { return each.match; });
  }
}

// Adds what the reading that was embedded last says of each candidate. As with a reranker, a
// follow-up chooses its quote alone.
void Searcher::compare_reading(const StoredVectors& vectors, bool is_alone) {
  const float weight = kTokensWeight / static_cast<float>(readings());
  for (Candidate& candidate : candidates_) {
    const uint32_t passage = candidate.passage;
    candidate.evidence += weight * vectors.match_tokens(passage, reading_tokens_, heartbeat_);
    if (!is_alone) continue;
    std::array<float, kMostQuotes> room{};
    const auto cosines = std::span(room).first(index_.quotes_of(passage).size());
    for (uint32_t quote = 0; quote < cosines.size(); ++quote) {
      cosines[quote] = vectors.quote_cosine(passage, quote, reading_embedding_);
    }
    candidate.quote = static_cast<uint32_t>(std::ranges::max_element(cosines) - cosines.begin());
  }
}

Status Searcher::compare_vectors(const StoredVectors& vectors) {
  compare_reading(vectors, earlier_.empty());
  if (!earlier_.empty()) {
    EncoderPass& pass = embedders_.first();
    start_with_question(0, pass);
    pass.finish();
    THIMBLE_TRY(pass.embed(reading_embedding_, &reading_tokens_));
    compare_reading(vectors, true);
  }
  for (Candidate& each : candidates_) {
    const float words = (each.match - each.cosine) / kWordsWeight;
    each.evidence += kPassageWeight * each.cosine + kSharedWordsWeight * words +
                     kQuoteWeight * vectors.quote_cosine(each.passage, each.quote, embedding_);
    if (!is_finite(each.evidence)) return kNonFiniteEmbedding;
  }
  sort_descending(candidates_, [](const Candidate& each) { return each.evidence; });
  return {};
}

Status Searcher::logit_of(EncoderPass& pass, std::span<const std::string_view> parts,
                          float& logit) const {
  logit = 0;
  for (uint32_t reading = 0; reading < readings(); ++reading) {
    start_with_question(reading, pass);
    pass.start_second();
    for (const std::string_view part : parts) pass.add(part);
    pass.finish();
    float own = 0;
    THIMBLE_TRY(pass.score(own));
    logit += own / static_cast<float>(readings());
  }
  return {};
}

Status Searcher::rerank_candidates(const EncoderTeam& rerankers) {
  const auto rerank = [&](uint32_t number, EncoderPass& pass) -> Status {
    Candidate& candidate = candidates_[number];
    const schema::Passage& passage = index_.passages[candidate.passage];
    const std::array parts = {index_.text_of(passage.heading()), index_.text_of(passage.text())};
    float logit = 0;
    THIMBLE_TRY(logit_of(pass, parts, logit));
    candidate.rank = logit + kMatchWeight * candidate.match;
    candidate.evidence = logit + kCosineWeight * candidate.cosine;
    return {};
  };
  THIMBLE_TRY(rerankers.run(static_cast<uint32_t>(candidates_.size()), rerank));
  sort_descending(candidates_, [](const Candidate& each) { return each.rank; });
  return {};
}

// Adds a quote's cosine with the question to its score.
Status Searcher::add_cosine(EncoderPass& pass, std::span<const std::string_view> parts,
                            float& score) const {
  pass.start();
  for (const std::string_view part : parts) pass.add(part);
  pass.finish();
  std::span<const float> own;
  THIMBLE_TRY(pass.embed(own));
  score += kCosineWeight * dot(own, embedding_);
  return {};
}

// Scores all the finalists' quotes, or only those that were chosen.
Status Searcher::score_quotes(const EncoderTeam& rerankers, std::span<const Candidate> finalists,
                              bool only_chosen) {
  const auto score_each = [&](const EncoderTeam& team, auto score) {
    const auto places = static_cast<uint32_t>(finalists.size()) * kMostQuotes;
    return team.run(places, [&](uint32_t place, EncoderPass& pass) -> Status {
      const Candidate& finalist = finalists[place / kMostQuotes];
      const std::span<const schema::Quote> quotes = index_.quotes_of(finalist.passage);
      const uint32_t number = place % kMostQuotes;
      if (number >= quotes.size() || (only_chosen && number != finalist.quote)) return {};
      const std::array parts = {index_.text_of(index_.passages[finalist.passage].heading()),
                                index_.text_of(quotes[number].text())};
      return score(pass, parts, quote_scores_.values[place]);
    });
  };
  // With pointers to members, tools/dev/footprint.py could not bound the stack.
  THIMBLE_TRY(score_each(rerankers, [&](auto&... arguments) { return logit_of(arguments...); }));
  return score_each(embedders_, [&](auto&... arguments) { return add_cosine(arguments...); });
}

// A follow-up chooses within a passage alone, as the earlier question would only choose its own
// answer again. What it has chosen is then scored in both readings, like the passage.
Status Searcher::choose_quotes(const EncoderTeam& rerankers, std::span<Candidate> finalists) {
  const auto ignore_tokens = [](auto, float) {};
  const std::string_view earlier = std::exchange(earlier_, {});
  if (!earlier.empty()) THIMBLE_TRY(embed_question(ignore_tokens));
  THIMBLE_TRY(score_quotes(rerankers, finalists, false));
  for (uint32_t number = 0; number < finalists.size(); ++number) {
    const size_t count = index_.quotes_of(finalists[number].passage).size();
    const std::span<float> scores = quote_scores_[number].first(count);
    finalists[number].quote =
        static_cast<uint32_t>(std::ranges::max_element(scores) - scores.begin());
  }
  earlier_ = earlier;
  if (!earlier.empty()) {
    THIMBLE_TRY(embed_question(ignore_tokens));
    THIMBLE_TRY(score_quotes(rerankers, finalists, true));
  }
  for (uint32_t number = 0; number < finalists.size(); ++number) {
    Candidate& finalist = finalists[number];
    const float score = quote_scores_[number][finalist.quote];
    finalist.evidence = std::max(finalist.evidence, score);
    finalist.rank += score;
  }
  sort_descending(finalists, [](const Candidate& each) { return each.rank; });
  return {};
}

Status Searcher::search(std::string_view question, std::string_view earlier,
                        thimble_answer& answer) {
  question_ = question;
  earlier_ = earlier;
  float doubt = 0;
  THIMBLE_TRY(read_question(doubt));
  THIMBLE_TRY(match_all());
  choose_candidates();
  const auto finalists = candidates_.first(std::min<size_t>(kFinalists, candidates_.size()));
  if (vectors_) {
    THIMBLE_TRY(compare_vectors(*vectors_));
  } else if (rerankers_) {
    auto& rerankers = *rerankers_;
    THIMBLE_TRY(rerank_candidates(rerankers));
    THIMBLE_TRY(choose_quotes(rerankers, finalists));
  }
  report(finalists, index_.stored->threshold() + doubt, answer);
  return {};
}

void Searcher::report(std::span<const Candidate> finalists, float needed,
                      thimble_answer& answer) const {
  answer.source_count = static_cast<uint32_t>(std::min<size_t>(THIMBLE_SOURCES, finalists.size()));
  for (uint32_t number = 0; number < answer.source_count; ++number) {
    const Candidate& found = finalists[number];
    const schema::Passage& passage = index_.passages[found.passage];
    const schema::Quote& quote = index_.quotes_of(found.passage)[found.quote];
    const float score = found.evidence - needed;
    answer.sources[number] = {to_text(index_.text_of(passage.file())),
                              to_text(index_.text_of(passage.heading())),
                              to_text(index_.text_of(passage.text())),
                              to_text(index_.text_of(quote.text())),
                              to_text(index_.text_of(quote.lead_in())),
                              found.passage,
                              score};
    answer.score = number == 0 ? score : std::max(answer.score, score);
  }
}

}  // namespace thimble::core
