#include "tools/pack/texts.hpp"

#include "tools/calibrate/corpus.hpp"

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

}  // namespace

PackTexts::PackTexts(const HostedModel& model, const PackOptions& options)
    : chunks(choose_chunks(model, options.calibration_text, options.chunk_tokens)),
      held_out{held_out_chunk(model, 2 * options.chunk_tokens)},
      written_tokens(
          std::max(std::min(options.chunk_tokens / 2, model.info().trained_context), 4U)) {
  // A text of the user's may be far easier than what the model will meet, or far harder.
  if (options.calibration_text) {
    held_out.push_back(chunks.back());
    chunks.pop_back();
  }
  const bool is_quick = options.kv_search == KvSearch::kQuick;
  if (is_quick) chunks = {chunks[0], chunks[chunks.size() / 2], chunks.back()};
  // A quick pack's weights are far from any limit, so one piece tells enough.
  judged = judged_texts(model, held_out, written_tokens, is_quick ? 1 : 4);
}

}  // namespace thimble::tools
