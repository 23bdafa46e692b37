// The C API: tokenizing with no pool.
#include "runtime/api/tokenize.hpp"

#include <bit>

#include "runtime/api/handles.hpp"

namespace thimble::core {
namespace {

constexpr size_t kLongestLoneText = size_t{1} << 28U;

Tokenizer lone_tokenizer(const Vocabulary& vocabulary, size_t text_bytes, Layout& layout) {
  // Normalisation can make a text three times as long.
  const size_t room = vocabulary.normalises ? 3 * text_bytes : text_bytes;
  return {vocabulary, static_cast<uint32_t>(room), layout};
}

}  // namespace

Status plan_tokenizing(const Vocabulary& vocabulary, size_t text_bytes, uint64_t& scratch_bytes) {
  // A 32-bit target could not count the scratch memory of as long a text.
  constexpr size_t kLongest = sizeof(size_t) > 4 ? kLongestLoneText : kLongestLoneText / 16;
  if (text_bytes > kLongest) {
    return {THIMBLE_INPUT_TOO_LONG, "the text has too many bytes", text_bytes, kLongest};
  }
  Layout counter;
  lone_tokenizer(vocabulary, text_bytes, counter);
  scratch_bytes = counter.used();
  return {};
}

Status tokenize_in(std::span<std::byte> scratch, const Vocabulary& vocabulary,
                   std::string_view text, bool control_tokens, TokenSink& sink) {
  uint64_t needed = 0;
  THIMBLE_TRY(plan_tokenizing(vocabulary, text.size(), needed));
  if (scratch.size() < needed) {
    return {THIMBLE_BUFFER_TOO_SMALL, "the scratch memory has too few bytes", needed,
            scratch.size()};
  }
  if (std::bit_cast<uintptr_t>(scratch.data()) % THIMBLE_ARENA_ALIGNMENT != 0) {
    return invalid("the scratch memory is not aligned to THIMBLE_ARENA_ALIGNMENT");
  }
  Layout layout(scratch.data());
  const Tokenizer tokenizer = lone_tokenizer(vocabulary, text.size(), layout);
  const Guards::Raised raised(layout.guards());
  return tokenizer.encode(text, control_tokens, sink);
}

}  // namespace thimble::core

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

thimble_status thimble_plan_tokenize(const thimble_model* model, size_t size,
                                     uint64_t* scratch_bytes, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Model* opened = unwrap(model);
    THIMBLE_TRY(require(opened, scratch_bytes));
    return plan_tokenizing(opened->vocabulary, size, *scratch_bytes);
  });
}

thimble_status thimble_model_tokenize(const thimble_model* model, const char* text, size_t size,
                                      void* scratch, size_t scratch_bytes, thimble_token* tokens,
                                      size_t capacity, size_t* count, thimble_error* error) {
  return answer(error, [&]() -> Status {
    const Model* opened = unwrap(model);
    THIMBLE_TRY(require(opened, count));
    THIMBLE_TRY(require_data(text, size));
    THIMBLE_TRY(require_data(scratch, scratch_bytes));
    THIMBLE_TRY(require_data(tokens, capacity));
    TokenSink sink{{tokens, capacity}};
    *count = 0;
    THIMBLE_TRY(tokenize_in({static_cast<std::byte*>(scratch), scratch_bytes}, opened->vocabulary,
                            {text, size}, false, sink));
    *count = sink.count;
    if (sink.count <= capacity) return {};
    return {THIMBLE_BUFFER_TOO_SMALL, "the buffer holds too few tokens", sink.count, capacity};
  });
}
