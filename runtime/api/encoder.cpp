// The C API: encoders.
#include "runtime/api/encoder_calls.hpp"

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

namespace {

Status add_text(thimble_text theirs, EncoderPass& pass) {
  std::string_view text;
  THIMBLE_TRY(read_text(theirs, text));
  pass.add(text);
  return {};
}

Status check_length(size_t tokens, const EncoderTeam& team) {
  if (tokens <= team.most_tokens()) return {};
  return {THIMBLE_INPUT_TOO_LONG, "the text has more tokens than the encoder takes", tokens,
          team.most_tokens()};
}

}  // namespace

thimble_status thimble_encoder_open(thimble_encoder* encoder, const void* data, size_t size,
                                    thimble_error* error) {
  return answer(error, [&] { return EncoderHandle::open(encoder, data, size); });
}

thimble_status thimble_encoder_verify(thimble_encoder* encoder, bool* done, thimble_error* error) {
  return answer(error, [&] { return verify_step(EncoderHandle::unwrap(encoder), done); });
}

thimble_status thimble_encoder_describe(const thimble_encoder* encoder, thimble_encoder_info* info,
                                        thimble_error* error) {
  return answer(error, [&] {
    return write_struct(info, [&](thimble_encoder_info& out) -> Status {
      const EncoderFile* opened = EncoderHandle::unwrap(encoder);
      THIMBLE_TRY(require(opened));
      const EncoderShape& shape = opened->encoder.shape;
      out = {0, opened->encoder.is_reranker() ? 0 : shape.hidden_size, shape.positions};
      return {};
    });
  });
}

thimble_status thimble_encoder_plan(const thimble_encoder* encoder, const thimble_options* options,
                                    uint64_t* arena_bytes, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const EncoderFile* opened = EncoderHandle::unwrap(encoder);
    THIMBLE_TRY(require(opened, arena_bytes));
    return plan_arena<EncoderTeam>(opened->encoder, options, *arena_bytes);
  });
}

thimble_status thimble_encoder_tokenize(const thimble_encoder* encoder,
                                        const thimble_options* options,
                                        const thimble_memory* memory, thimble_text text,
                                        thimble_token* tokens, size_t capacity, size_t* count,
                                        thimble_error* error) {
  return answer(error, [&]() -> Status {
    const EncoderFile* opened = EncoderHandle::unwrap(encoder);
    THIMBLE_TRY(require(opened, count));
    THIMBLE_TRY(require_data(tokens, capacity));
    *count = 0;
    const auto tokenize = [&](const EncoderTeam& team) -> Status {
      EncoderPass& pass = team.first();
      pass.start();
      THIMBLE_TRY(add_text(text, pass));
      *count = pass.finish();
      THIMBLE_TRY(check_length(*count, team));
      if (*count > capacity) {
        return {THIMBLE_BUFFER_TOO_SMALL, "the buffer holds too few tokens", *count, capacity};
      }
      std::ranges::copy(pass.tokens(), tokens);
      return {};
    };
    return in_arena<EncoderTeam>(opened->file, opened->encoder, options, memory, tokenize);
  });
}

thimble_status thimble_embed(const thimble_encoder* encoder, const thimble_options* options,
                             const thimble_memory* memory, const thimble_text* texts,
                             uint32_t count, float* embeddings, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const EncoderFile* opened = EncoderHandle::unwrap(encoder);
    THIMBLE_TRY(require(opened));
    THIMBLE_TRY(require_data(texts, count));
    THIMBLE_TRY(require_data(embeddings, count));
    if (opened->encoder.is_reranker()) return invalid("a reranker gives scores, not embeddings");
    const auto embed = [&](const EncoderTeam& team) {
      return team.run(count, [&](uint32_t index, EncoderPass& pass) -> Status {
        pass.start();
        THIMBLE_TRY(add_text(texts[index], pass));
        THIMBLE_TRY(check_length(pass.finish(), team));
        std::span<const float> embedding;
        THIMBLE_TRY(pass.embed(embedding));
        std::ranges::copy(embedding, embeddings + index * embedding.size());
        return {};
      });
    };
    return in_arena<EncoderTeam>(opened->file, opened->encoder, options, memory, embed);
  });
}

thimble_status thimble_rerank(const thimble_encoder* encoder, const thimble_options* options,
                              const thimble_memory* memory, thimble_text question,
                              const thimble_text* texts, uint32_t count, float* scores,
                              thimble_error* error) {
  return answer(error, [&]() -> Status {
    const EncoderFile* opened = EncoderHandle::unwrap(encoder);
    THIMBLE_TRY(require(opened));
    THIMBLE_TRY(require_data(texts, count));
    THIMBLE_TRY(require_data(scores, count));
    if (!opened->encoder.is_reranker()) return invalid("an embedding model gives no scores");
    const auto rerank = [&](const EncoderTeam& team) {
      return team.run(count, [&](uint32_t index, EncoderPass& pass) -> Status {
        pass.start();
        THIMBLE_TRY(add_text(question, pass));
        pass.start_second();
        THIMBLE_TRY(add_text(texts[index], pass));
        THIMBLE_TRY(check_length(pass.finish(), team));
        return pass.score(scores[index]);
      });
    };
    return in_arena<EncoderTeam>(opened->file, opened->encoder, options, memory, rerank);
  });
}
