// Between the C API's handles and structs and the objects behind them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>

#include "runtime/session/plan.hpp"
#include "runtime/thimble_search.h"

namespace thimble::core {

inline Pool* unwrap(thimble_pool* pool) { return reinterpret_cast<Pool*>(pool); }
inline const Pool* unwrap(const thimble_pool* pool) { return reinterpret_cast<const Pool*>(pool); }
inline Session* unwrap(thimble_session* session) { return reinterpret_cast<Session*>(session); }
inline const Session* unwrap(const thimble_session* session) {
  return reinterpret_cast<const Session*>(session);
}

inline thimble_error to_error(const Status& status) {
  return {status.code, status.detail, status.needed, status.available};
}

// Runs the body of an API call, and reports its status in both ways.
template <typename Body>
thimble_status answer(thimble_error* error, Body body) {
  const Status status = body();
  if (error != nullptr) *error = to_error(status);
  return status.code;
}

template <typename... Pointers>
Status require(const Pointers*... pointers) {
  return ((pointers != nullptr) && ...) ? Status{}
                                        : invalid("an argument is null, or a model is not open");
}

inline Status require_data(const void* data, size_t size) {
  return size == 0 ? Status{} : require(data);
}

// What lies in a caller's opaque struct. `kOpen` differs for each kind of file.
template <typename File, uint64_t kOpen>
struct FileHandle {
  uint64_t state = 0;
  File opened;

  template <typename Opaque>
  static Status open(Opaque* opaque, const void* data, size_t size) {
    static_assert(sizeof(FileHandle) <= sizeof(Opaque) && alignof(FileHandle) <= alignof(Opaque));
    THIMBLE_TRY(require(opaque));
    auto* handle = new (opaque) FileHandle;
    THIMBLE_TRY(require_data(data, size));
    THIMBLE_TRY(handle->opened.open({static_cast<const std::byte*>(data), size}));
    handle->state = kOpen;
    return {};
  }

  // Null unless it was opened.
  template <typename Opaque>
  static File* unwrap(const Opaque* opaque) {
    if (opaque == nullptr || opaque->opaque[0] != kOpen) return nullptr;
    return &std::launder(reinterpret_cast<FileHandle*>(const_cast<Opaque*>(opaque)))->opened;
  }
};

using ModelHandle = FileHandle<Model, 0x6C65646F6D6D6874>;

inline Model* unwrap(const thimble_model* model) { return ModelHandle::unwrap(model); }

// The size that each struct had in its first release, up to the field that was then its last.
template <typename T>
inline constexpr size_t kFirstSize = T::kMissingFromTheListBelow;

#define THIMBLE_END_OF(type, field) (offsetof(type, field) + sizeof(type::field))
// A struct must not end in padding on any target: a later field would lie in it, within an older
// caller's struct_size. When one grows, only its `last` changes here.
#define THIMBLE_GROWS(type, first_last, last)                                  \
  template <>                                                                  \
  inline constexpr size_t kFirstSize<type> = THIMBLE_END_OF(type, first_last); \
  static_assert(sizeof(type) == THIMBLE_END_OF(type, last))

// NOLINTBEGIN(bugprone-sizeof-expression): the size of a pointer is meant.
THIMBLE_GROWS(thimble_model_info, chat_format, end_token_count);
THIMBLE_GROWS(thimble_options, trace_user, step_work);
THIMBLE_GROWS(thimble_plan, kv_bits_per_value, token_work);
THIMBLE_GROWS(thimble_memory, kv_bytes, kv_bytes);
THIMBLE_GROWS(thimble_pool_stats, refused_blocks, refused_blocks);
THIMBLE_GROWS(thimble_request, seed, will_resume);
THIMBLE_GROWS(thimble_step, logits_hash, work);
THIMBLE_GROWS(thimble_call, tool, tool);
THIMBLE_GROWS(thimble_storage, abort, abort);
THIMBLE_GROWS(thimble_flash, program, program);
THIMBLE_GROWS(thimble_encoder_info, max_tokens, max_tokens);
THIMBLE_GROWS(thimble_question, strictness, heartbeat_user);
THIMBLE_GROWS(thimble_answer, sources, sources);
// NOLINTEND(bugprone-sizeof-expression)

template <typename T>
Status check_size(const T* theirs) {
  THIMBLE_TRY(require(theirs));
  if (theirs->struct_size >= kFirstSize<T> && theirs->struct_size <= 1U << 16U) return {};
  return invalid("a struct's struct_size is not set to its sizeof");
}

// Fields that the caller's version lacks are zero. Those that this version lacks must be.
template <typename T>
Status read_struct(const T* theirs, T& ours) {
  THIMBLE_TRY(check_size(theirs));
  const std::span bytes(reinterpret_cast<const std::byte*>(theirs), theirs->struct_size);
  const auto unknown = bytes.subspan(std::min(bytes.size(), sizeof ours));
  if (std::any_of(unknown.begin(), unknown.end(), [](std::byte b) { return b != std::byte{0}; })) {
    return {THIMBLE_UNSUPPORTED, "an option needs a newer version of Thimble"};
  }
  ours = {};
  std::memcpy(&ours, theirs, bytes.size() - unknown.size());
  return {};
}

inline Status read_options(const thimble_options* theirs, thimble_options& ours) {
  return theirs == nullptr ? Status{} : read_struct(theirs, ours);
}

// Has `fill` make the struct, and copies as much as the caller's version has.
template <typename T, typename Fill>
Status write_struct(T* theirs, Fill fill) {
  THIMBLE_TRY(check_size(theirs));
  T ours{};
  THIMBLE_TRY(fill(ours));
  ours.struct_size = theirs->struct_size;
  std::memset(theirs, 0, ours.struct_size);
  std::memcpy(theirs, &ours, std::min(ours.struct_size, sizeof ours));
  return {};
}

}  // namespace thimble::core
