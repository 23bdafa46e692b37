#include "tools/pack/pack.hpp"

#include "tools/calibrate/corpus.hpp"
#include "tools/eval/kl.hpp"
#include "tools/pack/kv_settings.hpp"

namespace thimble::tools {
namespace {

using Chunks = std::vector<std::vector<Token>>;

constexpr size_t kChunks = 5;
constexpr size_t kShortestChunk = 32;

// Evenly spaced through the text, and not overlapping.
Chunks choose_chunks(const HostedModel& model, const std::optional<std::string>& text,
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
  Chunks chunks;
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

}  // namespace

void pack(Draft& draft, const PackOptions& options, const Path& output) {
  // A remedy that was left out is there to be measured, on the plain widths.
  if (options.remedies == Remedies::kAll) make_room_for_bands(draft);
  ModelWriter writer(draft, options.weights, output);
  const Threads threads(options.threads);
  Options running = threads.options();
  running.batch = options.batch;
  running.backend = options.backend.c_str();

  Chunks fitting = choose_chunks(*writer.open(), options.calibration_text, options.chunk_tokens);
  Chunks held_out = {held_out_chunk(*writer.open(), 2 * options.chunk_tokens)};
  // A text of the user's may be far easier than what the model will meet, or far harder.
  if (options.calibration_text) {
    held_out.push_back(fitting.back());
    fitting.pop_back();
  }

  fit_conditioning(*writer.open(), running, fitting, options.remedies, draft.model);
  choose_kv_settings(writer, draft, running, held_out);
  if (options.before_commit) options.before_commit();
  writer.commit();
}

}  // namespace thimble::tools
