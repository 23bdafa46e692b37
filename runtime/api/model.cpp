// The C API: errors, models, plans and pools.
#include <array>
#include <limits>

#include "runtime/api/handles.hpp"
#include "runtime/forward/device.hpp"
#include "runtime/model/tool_format.hpp"

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

const char* thimble_version() { return THIMBLE_VERSION; }

const char* thimble_error_format(const thimble_error* error, char* text, size_t capacity) {
  if (text == nullptr || capacity == 0) return "";
  describe(error == nullptr ? Status{}
                            : Status{error->status, error->detail, error->needed, error->available},
           {text, capacity});
  return text;
}

thimble_status thimble_model_open(thimble_model* model, const void* data, size_t size,
                                  thimble_error* error) {
  return answer(error, [&] { return ModelHandle::open(model, data, size); });
}

thimble_status thimble_model_verify(thimble_model* model, bool* done, thimble_error* error) {
  return answer(error, [&]() -> Status {
    Model* opened = unwrap(model);
    THIMBLE_TRY(require(opened, done));
    const Status status = opened->verify_step();
    *done = opened->verified();
    return status;
  });
}

thimble_status thimble_model_describe(const thimble_model* model, thimble_model_info* info,
                                      thimble_error* error) {
  return answer(error, [&] {
    return write_struct(info, [&](thimble_model_info& out) -> Status {
      const Model* opened = unwrap(model);
      THIMBLE_TRY(require(opened));
      const Shape& s = opened->shape;
      uint32_t kv_heads = 0;
      for (uint32_t i = 0; i < s.layers; ++i)
        kv_heads = std::max(kv_heads, s.layer(i).own_kv_heads());
      out = {0,
             opened->architecture,
             s.layers,
             s.heads,
             kv_heads,
             s.widest().own_size,
             s.vocabulary,
             s.trained_context,
             weight_bits(opened->layer(0).up.type),
             opened->vocabulary.present(),
             opened->chat.present,
             opened->chat.rules().name,
             ToolFormat(opened->chat).name(),
             opened->end_tokens.data(),
             opened->end_tokens.size()};
      return {};
    });
  });
}

thimble_status thimble_token_bytes(const thimble_model* model, thimble_token token,
                                   const char** bytes, size_t* size, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Model* opened = unwrap(model);
    THIMBLE_TRY(require(opened, bytes, size));
    if (token >= opened->shape.vocabulary) return invalid("the token is outside the vocabulary");
    *bytes = opened->vocabulary.spelling(token).data();
    *size = opened->vocabulary.spelling(token).size();
    return {};
  });
}

thimble_status thimble_request_defaults(const thimble_model* model, thimble_request* request,
                                        thimble_error* error) {
  return answer(error, [&] {
    return write_struct(request, [&](thimble_request& out) -> Status {
      const Model* opened = unwrap(model);
      THIMBLE_TRY(require(opened));
      out.max_tokens = std::numeric_limits<uint32_t>::max();
      out.temperature = opened->sampling.temperature;
      out.top_k = opened->sampling.top_k;
      out.top_p = opened->sampling.top_p;
      out.min_p = opened->sampling.min_p;
      out.repetition_penalty = opened->sampling.repetition_penalty;
      return {};
    });
  });
}

thimble_status thimble_plan_memory(const thimble_model* model, const thimble_options* options,
                                   thimble_plan* plan, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Model* opened = unwrap(model);
    thimble_options given{};
    THIMBLE_TRY(require(opened));
    THIMBLE_TRY(read_options(options, given));
    return write_struct(plan, [&](thimble_plan& out) -> Status {
      Plan made;
      THIMBLE_TRY(made.make(*opened, given));
      out = made.sizes();
      return {};
    });
  });
}

thimble_status thimble_plan_context(const thimble_model* model, const thimble_options* options,
                                    uint64_t arena_bytes, uint32_t* context, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Model* opened = unwrap(model);
    thimble_options given{};
    THIMBLE_TRY(require(opened, context));
    THIMBLE_TRY(read_options(options, given));
    return longest_context(*opened, given, arena_bytes, *context);
  });
}

thimble_status thimble_pool_create(const thimble_model* model, const thimble_options* options,
                                   const thimble_memory* memory, thimble_pool** pool,
                                   thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Model* opened = unwrap(model);
    thimble_options given{};
    thimble_memory buffers{};
    THIMBLE_TRY(require(opened, pool));
    *pool = nullptr;
    THIMBLE_TRY(read_options(options, given));
    THIMBLE_TRY(read_struct(memory, buffers));
    Plan plan;
    THIMBLE_TRY(plan.make(*opened, given));
    Pool* made = nullptr;
    THIMBLE_TRY(plan.create_pool(given, buffers, made));
    *pool = reinterpret_cast<thimble_pool*>(made);
    return {};
  });
}

thimble_status thimble_pool_describe(const thimble_pool* pool, thimble_pool_stats* stats,
                                     thimble_error* error) {
  return answer(error, [&] {
    return write_struct(stats, [&](thimble_pool_stats& out) -> Status {
      THIMBLE_TRY(require(pool));
      unwrap(pool)->describe(out);
      return {};
    });
  });
}

thimble_status thimble_pool_verify(thimble_pool* pool, bool* done, thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(pool, done));
    ModelCheck& check = unwrap(pool)->engine.model_check;
    *done = false;
    THIMBLE_TRY(check.step());
    *done = check.is_trusted() && check.is_between_rounds();
    return {};
  });
}

thimble_status thimble_tokenize(thimble_pool* pool, const char* text, size_t size,
                                thimble_token* tokens, size_t capacity, size_t* count,
                                thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(pool, count));
    THIMBLE_TRY(require_data(text, size));
    THIMBLE_TRY(require_data(tokens, capacity));
    TokenSink sink{{tokens, capacity}};
    *count = 0;
    Engine& engine = unwrap(pool)->engine;
    if (engine.tokenizer_spoils_pass) engine.paused = nullptr;
    const Guards::Raised raised(engine.guards);
    THIMBLE_TRY(settle_device(engine.machine));
    THIMBLE_TRY(engine.tokenizer.encode({text, size}, false, sink));
    *count = sink.count;
    if (sink.count <= capacity) return {};
    return {THIMBLE_BUFFER_TOO_SMALL, "the buffer holds too few tokens", sink.count, capacity};
  });
}
