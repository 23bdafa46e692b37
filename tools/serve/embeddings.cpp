#include "tools/serve/embeddings.hpp"

#include "tools/serve/base64.hpp"
#include "tools/serve/parameters.hpp"
#include "tools/serve/scheduler.hpp"

namespace thimble::tools {
namespace {

constexpr size_t kMostInputs = 2048;  // as at OpenAI
constexpr size_t kInputsPerThread = 16;

json::value encoded(std::span<const float> embedding, bool as_base64) {
  if (!as_base64) return json::array(embedding.begin(), embedding.end());
  return json::string(base64(std::as_bytes(embedding)));
}

}  // namespace

ServedEncoder::ServedEncoder(std::unique_ptr<HostedEncoder> opened, const Options& options)
    : encoder(std::move(opened)), arena(encoder->arena(options)) {
  if (encoder->info().dimensions == 0) {
    fail(encoder->inside().encoder.name(), " is a reranker, which serves only within an index");
  }
}

EmbeddingRequest::EmbeddingRequest(std::string_view body) {
  Parameters given(body);
  try {
    const JsonView input = given["input"];
    if (!input.present()) input.refuse("is missing");
    for (const JsonView& text :
         input.is_array() ? at_most(kMostInputs, input) : std::vector{input}) {
      if (!text.is_string()) {
        text.refuse(
            "must be text: the token ids of another model mean nothing to this one. In "
            "LangChain, set check_embedding_ctx_length=False");
      }
      if (text.string().empty()) text.refuse("is empty");
      texts_.emplace_back(text.string());
    }
    if (texts_.empty()) input.refuse("is empty");
    const JsonView format = given["encoding_format"];
    wants_base64_ = format.string_or("float") == "base64";
    if (!wants_base64_ && format.string_or("float") != "float")
      format.refuse("must be float or base64");
    dimensions_ = given["dimensions"].count_or(0);
    std::ignore = given["user"];
    given.refuse_the_rest();
  } catch (const Failure& failure) {
    throw ApiError(400, "invalid_value", failure.what(), given.named_in(failure.what()));
  }
}

bool EmbeddingRequest::step(const ServedEncoder& served) {
  const size_t size = served.encoder->info().dimensions;
  if (dimensions_ != 0 && dimensions_ != size) {
    throw ApiError(400, "invalid_value", join("dimensions must be the model's own ", size),
                   "dimensions");
  }
  // Embeddings of two models cannot be compared.
  if (std::exchange(model_identity_, served.file().identity()) != served.file().identity()) {
    entries_.clear();
    tokens_ = 0;
  }
  const size_t end =
      std::min(texts_.size(), entries_.size() + kInputsPerThread * served.arena.options.threads);
  std::vector<thimble_text> texts;
  size_t tokens = 0;
  for (size_t index = entries_.size(); index < end; ++index) {
    try {
      tokens += served.encoder->tokenize(served.arena, texts_[index]).size();
    } catch (const Failure& failure) {
      if (failure.status == THIMBLE_DAMAGED) throw;
      throw error_of(failure.status, join("input[", index, "]: ", failure.what()), "input");
    }
    texts.push_back(as_text(texts_[index]));
  }
  const std::vector<float> rows = served.encoder->embed(served.arena, texts);
  tokens_ += tokens;
  for (size_t row = 0; row < texts.size(); ++row) {
    entries_.emplace_back(json::object{
        {"object", "embedding"},
        {"index", entries_.size()},
        {"embedding", encoded(std::span(rows).subspan(row * size, size), wants_base64_)}});
  }
  return end == texts_.size();
}

json::object EmbeddingRequest::response(std::string_view model_name) const {
  return {{"object", "list"},
          {"data", entries_},
          {"model", model_name},
          {"usage", json::object{{"prompt_tokens", tokens_}, {"total_tokens", tokens_}}}};
}

}  // namespace thimble::tools
