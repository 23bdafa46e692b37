// The C API: prefix files and their storage.
#include <array>

#include "runtime/api/handles.hpp"
#include "runtime/prefix/attach.hpp"
#include "runtime/prefix/flash_storage.hpp"
#include "runtime/prefix/pinned_text.hpp"
#include "runtime/prefix/storage_callbacks.hpp"

using namespace thimble::core;  // NOLINT(google-build-using-namespace)

const char* thimble_refusal_name(thimble_refusal refusal) {
  static constexpr std::array kNames = {"none",         "checksum",        "unreadable_file",
                                        "other_model",  "other_kv_format", "other_arithmetic",
                                        "no_checkpoint"};
  const auto index = static_cast<size_t>(refusal);
  return index < kNames.size() ? kNames[index] : "unknown";
}

void thimble_pool_unpin(thimble_pool* pool) {
  if (pool == nullptr) return;
  unwrap(pool)->engine.saver.cancel();
  unwrap(pool)->engine.cache.unpin_all();
}

void thimble_pool_wipe(thimble_pool* pool) {
  if (pool != nullptr) unwrap(pool)->engine.wipe();
}

thimble_status thimble_prefix_pinned(const void* data, size_t size, uint32_t number,
                                     thimble_token* tokens, size_t capacity, size_t* count,
                                     thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(data, count));
    THIMBLE_TRY(require_data(tokens, capacity));
    *count = 0;
    std::span<const StoredRecord> blocks;
    THIMBLE_TRY(PrefixFile::read_blocks({static_cast<const std::byte*>(data), size}, blocks));
    *count = read_pinned_text(blocks, number, {tokens, capacity});
    if (*count <= capacity) return {};
    return {THIMBLE_BUFFER_TOO_SMALL, "the buffer holds too few tokens", *count, capacity};
  });
}

thimble_status thimble_pool_attach(thimble_pool* pool, const void* data, size_t size,
                                   thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(pool));
    THIMBLE_TRY(require_data(data, size));
    Engine& engine = unwrap(pool)->engine;
    engine.saver.cancel();
    const Guards::Raised raised(engine.guards);
    return attach_file(engine.cache, {static_cast<const std::byte*>(data), size});
  });
}

thimble_status thimble_pool_save(thimble_pool* pool, const thimble_storage* storage,
                                 thimble_session* session, thimble_error* error) {
  return answer(error, [&]() -> Status {
    thimble_storage given{};
    THIMBLE_TRY(require(pool));
    THIMBLE_TRY(read_struct(storage, given));
    if (given.view == nullptr || given.begin == nullptr || given.append == nullptr ||
        given.commit == nullptr || given.abort == nullptr) {
      return invalid("storage needs all of its callbacks");
    }
    Engine& engine = unwrap(pool)->engine;
    const Guards::Raised raised(engine.guards);
    if (session == nullptr) return engine.saver.start(given, nullptr);
    if (&unwrap(session)->engine() != &engine) return invalid("the session is of another pool");
    THIMBLE_TRY(unwrap(session)->refresh());
    return engine.saver.start(given, &unwrap(session)->chain());
  });
}

thimble_status thimble_pool_save_step(thimble_pool* pool, thimble_save_state* state,
                                      thimble_error* error) {
  return answer(error, [&]() -> Status {
    THIMBLE_TRY(require(pool, state));
    return unwrap(pool)->engine.saver.step(*state);
  });
}

thimble_status thimble_flash_storage(const thimble_flash* flash, thimble_flash_state* state,
                                     thimble_storage* storage, thimble_error* error) {
  static_assert(sizeof(FlashStorage) <= sizeof(thimble_flash_state));
  return answer(error, [&] {
    return write_struct(storage, [&](thimble_storage& out) -> Status {
      thimble_flash given{};
      THIMBLE_TRY(require(state));
      THIMBLE_TRY(read_struct(flash, given));
      THIMBLE_TRY(FlashStorage::check(given));
      out = storage_callbacks(new (state) FlashStorage(given));
      return {};
    });
  });
}
