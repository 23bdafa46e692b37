#include "tools/pack/pack.hpp"

#include "tools/calibrate/corpus.hpp"
#include "tools/calibrate/written_text.hpp"
#include "tools/draft/vocabulary.hpp"
#include "tools/pack/rotated_weights.hpp"
#include "tools/util/parallel.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kChunks = 5;
constexpr size_t kShortestChunk = 32;

// Evenly spaced through the text, and not overlapping.
Texts choose_chunks(const HostedModel& model, const std::optional<std::string>& text,
                    uint32_t chunk_tokens) {
  size_t size = std::max(std::min(chunk_tokens, model.info().trained_context), 4U);
  std::vector<Token> tokens;
  if (model.info().has_tokenizer) {
    tokens = model.tokenize(text ? *text : built_in_corpus());
  } else if (text) {
    fail("the model has no tokenizer, so it cannot be calibrated on a text");
  } else {
    core::Random random(1);
    tokens.resize(kChunks * size);
    for (Token& token : tokens) token = static_cast<Token>(random.next() % model.info().vocabulary);
  }
  if (tokens.size() < kChunks * std::min(size, kShortestChunk)) {
    fail("the calibration text has ", tokens.size(), " tokens; it needs at least ",
         kChunks * kShortestChunk, ", and about ", kChunks * size, " are best");
  }
  size = std::min(size, tokens.size() / kChunks);
  Texts chunks;
  for (size_t i = 0; i < kChunks; ++i) {
    chunks.push_back(cut_chunk(model, tokens, i * (tokens.size() - size) / (kChunks - 1), size));
  }
  return chunks;
}

// A model with no tokenizer gets random tokens.
std::vector<Token> held_out_chunk(const HostedModel& model, uint32_t most_tokens) {
  std::vector<Token> tokens(most_tokens);
  core::Random random(2);
  for (Token& token : tokens) token = static_cast<Token>(random.next() % model.info().vocabulary);
  if (model.info().has_tokenizer) tokens = model.tokenize(held_out_text());
  const size_t size = std::min(most_tokens, std::max(model.info().trained_context, 4U));
  return cut_chunk(model, tokens, 0, std::min(size, tokens.size()));
}

// Pieces of the held-out texts, as long as a written text. Weights do their harm at any distance.
Texts judged_texts(const HostedModel& model, const Texts& held_out, size_t size, size_t most) {
  Texts texts;
  for (const std::vector<Token>& text : held_out) {
    const size_t own = std::min(size, text.size());
    for (size_t at = 0; at + own <= text.size() && at < most * own; at += own) {
      texts.push_back(cut_chunk(model, text, at, own));
    }
  }
  return texts;
}

class Packer {
 public:
  Packer(Draft& draft, const PackOptions& options, const Path& output)
      : draft_(draft),
        options_(options),
        output_(output),
        weights_(options.weights.resolved(draft, options.fit.has_value())),
        threads_(options.threads),
        running_(threads_.options()) {
    running_.batch = options.batch;
    running_.backend = options.backend.c_str();
  }

  void run() {
    if (options_.vocabulary != 0) prune();
    // A remedy that was left out is there to be measured, on the plain widths.
    if (options_.remedies == Remedies::kAll) make_room_for_bands(draft_);
    if (weights_.kind == WeightSetting::Kind::kQuick) rotate_by_signs(draft_);
    choose_texts(*open_outline(draft_));
    if (options_.fit) check_least_size(*options_.fit);

    const Forecast forecast(cost());
    // Calibrated weights are made with the help of plain ones of 8 bits, and then take their place.
    ModelWriter writer(draft_, weights_.is_calibrated() ? core::WeightType::kQ8 : weights_.plain,
                       output_, tasks_of(running_));
    KvChooser cache(writer, draft_, running_, held_out_, options_.kv_search);
    if (weights_.is_calibrated()) {
      pack_calibrated(writer, cache);
    } else {
      pack_plain(writer, cache);
    }
    if (options_.before_commit) options_.before_commit();
    writer.commit();
  }

 private:
  void prune() {
    const auto whole = open_outline(draft_);
    if (!whole->info().has_tokenizer)
      fail("the model has no tokenizer, so --vocabulary cannot choose tokens");
    const std::string built_in =
        join(built_in_corpus(), built_in_openings(), whole->inside().chat.default_system,
             "\nsystem\nuser\nassistant\nmodel\n");
    prune_vocabulary(draft_, options_.vocabulary,
                     {whole->tokenize(options_.keep_text), whole->tokenize(built_in)});
  }

  void choose_texts(const HostedModel& model) {
    texts_.chunks = choose_chunks(model, options_.calibration_text, options_.chunk_tokens);
    held_out_ = {held_out_chunk(model, 2 * options_.chunk_tokens)};
    // A text of the user's may be far easier than what the model will meet, or far harder.
    if (options_.calibration_text) {
      held_out_.push_back(texts_.chunks.back());
      texts_.chunks.pop_back();
    }
    if (options_.kv_search == KvSearch::kQuick) {
      texts_.chunks = {texts_.chunks[0], texts_.chunks[texts_.chunks.size() / 2],
                       texts_.chunks.back()};
    }
    // A quick pack's weights are far from any limit, so one piece tells enough.
    judged_ = judged_texts(model, held_out_, written_tokens(),
                           options_.kv_search == KvSearch::kQuick ? 1 : 4);
  }

  void check_least_size(const Fit& fit) {
    const auto count = static_cast<double>(draft_.weight_count());
    uint64_t bytes = place_plain_matrices(
        draft_, weights_.is_calibrated() ? core::WeightType::kQ8 : weights_.plain);
    if (weights_.is_calibrated() && weights_.bits < kMostWeightBits) {
      bytes = std::max(bytes_of(draft_, narrowest_choice(draft_)),
                       static_cast<uint64_t>(weights_.bits * count / 8));
    }
    overhead_bytes_ = overhead_bytes(draft_, weights_.is_calibrated());
    check_fit(draft_, fit, overhead_bytes_ + bytes,
              weights_.is_calibrated() ? kLeastWeightBits : 8 * static_cast<double>(bytes) / count);
    draft_.model.default_context = fitting_options(draft_, fit).context;
  }

  [[nodiscard]] uint32_t written_tokens() const {
    return std::max(std::min(options_.chunk_tokens / 2, draft_.shape.trained_context), 4U);
  }
  [[nodiscard]] size_t longest_text() const {
    return std::max<size_t>(texts_.chunks[0].size(), written_tokens());
  }
  [[nodiscard]] bool compares_matrices() const {
    return weights_.kind == WeightSetting::Kind::kSmallest ||
           (weights_.bits > kLeastWeightBits && weights_.bits < kMostWeightBits);
  }

  [[nodiscard]] double cost() const {
    const size_t written = weights_.is_calibrated() ? size_t{kWrittenTexts} * written_tokens() : 0;
    const size_t verdicts = weights_.kind == WeightSetting::Kind::kSmallest ? 3 : 1;
    return kPlainWeightsCost + cost_of_writing(written) +
           cost_of_calibration(tokens_in(texts_.chunks), written) +
           (compares_matrices() ? WeightChooser::cost_of_comparing(draft_, written_tokens()) : 0) +
           WeightsJudge::cost(tokens_in(judged_), verdicts) +
           KvChooser::cost(tokens_in(held_out_), options_.kv_search);
  }

  void pack_plain(ModelWriter& writer, KvChooser& cache) {
    {
      const auto model = writer.open();
      LayerRunner runner(*model, running_, longest_text());
      calibrate(runner, texts_, options_.remedies, options_.kv_search, draft_, nullptr);
      if (weights_.plain == core::WeightType::kF16) {
        draft_.model.weights_kl = 0;
      } else if (weights_.plain || !draft_.keeps_types) {
        const WeightsJudge judge(draft_, runner, judged_, f16_source(draft_));
        draft_.model.weights_kl =
            static_cast<float>(judge.kl_of(written_source(draft_, model->inside())));
      }
    }
    cache.measure_usual_settings();
    cache.set_auto(options_.fit ? best_beside_weights(writer) : cache.smallest_safe());
  }

  void pack_calibrated(ModelWriter& writer, KvChooser& cache) {
    Candidates candidates(draft_, output_);
    {
      const auto plain = writer.open();
      texts_.written = write_texts(*plain, running_, written_tokens());
      LayerRunner runner(*plain, running_, longest_text());
      calibrate(runner, texts_, options_.remedies, options_.kv_search, draft_, &candidates);
    }
    // From here on, every matrix that runs is a candidate or the draft's own.
    const auto outline = open_outline(draft_, Verify::kAll);
    LayerRunner runner(*outline, running_, written_tokens());
    const WeightsJudge judge(draft_, runner, judged_, f16_source(draft_));
    WeightChooser chooser(draft_, runner, candidates, texts_, judge, compares_matrices());
    const auto adopt = [&](const WidthChoice& choice) {
      draft_.model.weights_kl = static_cast<float>(chooser.measure(choice));
      writer.replace_weights(candidates.source(choice));
    };

    if (weights_.kind == WeightSetting::Kind::kBudget || !options_.fit) {
      adopt(weights_.kind == WeightSetting::Kind::kBudget
                ? chooser.allocation().for_bits(weights_.bits)
                : chooser.smallest_safe());
      cache.measure_usual_settings();
      cache.set_auto(options_.fit ? best_beside_weights(writer) : cache.smallest_safe());
      return;
    }

    // The cache's settings are measured with weights of about the right size, and then the two
    // trade bytes.
    const uint64_t room = options_.fit->bytes - overhead_bytes_;
    const auto choice_beside = [&](const KvOffer& offer) {
      return chooser.allocation().for_bytes(room - std::min(room, offer.arena_bytes));
    };
    const std::vector<KvOffer> unmeasured =
        kv_offers(*outline, fitting_options(draft_, *options_.fit));
    adopt(choice_beside(unmeasured[unmeasured.size() / 4]));
    cache.measure_usual_settings();
    const KvOffer best =
        least_harmful(offers(writer), [&](const KvOffer& offer) {
          const WidthChoice choice = choice_beside(offer);
          const bool fits = bytes_of(draft_, choice) + offer.arena_bytes <= room;
          return fits ? std::optional(offer.kl + chooser.estimate(choice)) : std::nullopt;
        }).value();
    adopt(choice_beside(best));
    cache.set_auto(best.setting);
  }

  [[nodiscard]] std::vector<KvOffer> offers(ModelWriter& writer) const {
    return kv_offers(*writer.open(Verify::kMetadata),
                     fitting_options(draft_, options_.fit.value()));
  }

  // The KV setting that does least harm in what the file leaves of the budget.
  [[nodiscard]] std::string best_beside_weights(ModelWriter& writer) const {
    const uint64_t file_bytes = writer.open(Verify::kMetadata)->inside().file.size();
    return least_harmful_within(offers(writer), options_.fit.value().bytes - file_bytes)
        .value()
        .setting;
  }

  Draft& draft_;
  const PackOptions& options_;
  const Path& output_;
  WeightSetting weights_;
  Threads threads_;
  Options running_;
  CalibrationTexts texts_;
  Texts held_out_;               // for the cache
  Texts judged_;                 // pieces of those, for the weights
  uint64_t overhead_bytes_ = 0;  // of a fitted file
};

}  // namespace

void pack(Draft& draft, const PackOptions& options, const Path& output) {
  Packer(draft, options, output).run();
}

}  // namespace thimble::tools
