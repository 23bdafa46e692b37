// Storage in memory, which counts its calls and can be made to fail.
#pragma once

#include <cerrno>
#include <limits>
#include <vector>

#include "runtime/prefix/prefix_file.hpp"
#include "runtime/prefix/storage_callbacks.hpp"
#include "tests/support/runs.hpp"

namespace thimble::testing {

struct MemoryStorage {
  std::vector<std::byte> content;
  std::vector<std::byte> pending;
  uint64_t announced = 0;
  size_t calls = 0;
  size_t failing_call = std::numeric_limits<size_t>::max();
  bool writing = false;

  [[nodiscard]] std::span<const std::byte> view() const { return content; }
  int32_t begin(uint64_t size) {
    if (writing) return EBUSY;
    writing = true;
    announced = size;
    pending = {};
    return next_result();
  }
  int32_t append(std::span<const std::byte> bytes) {
    pending.insert(pending.end(), bytes.begin(), bytes.end());
    return next_result();
  }
  int32_t commit() {
    if (!writing || pending.size() != announced) return EINVAL;
    if (const int32_t failure = next_result()) return failure;
    content = std::exchange(pending, {});
    writing = false;
    return 0;
  }
  void abort() { writing = false; }

  [[nodiscard]] thimble_storage callbacks() { return core::storage_callbacks(this); }

  // The pool is left using the new content.
  thimble_save_state save(const HostedSession& hosted, bool with_session = true) {
    thimble_save_state state = THIMBLE_SAVE_RUNNING;
    check(hosted.pool.save(callbacks(), with_session ? hosted.session.get() : nullptr, state));
    return state;
  }

 private:
  int32_t next_result() { return calls++ == failing_call ? ENOSPC : 0; }
};

// The prefix file of a prompt.
inline std::vector<std::byte> prefix_of(const HostedModel& model, const Options& options,
                                        std::span<const Token> tokens) {
  const HostedSession hosted(model, options);
  hosted.prefill(tokens);
  MemoryStorage storage;
  storage.save(hosted);
  return storage.content;
}

// The parts of a prefix file, to be damaged.
struct PrefixParts {
  explicit PrefixParts(std::span<std::byte> file) {
    core::PrefixFile opened;
    check(opened.open(file));
    const auto writable = [&](const void* at) {
      return file.data() + (static_cast<const std::byte*>(at) - file.data());
    };
    records = {reinterpret_cast<core::StoredRecord*>(writable(opened.records.data())),
               opened.records.size()};
    tiles = {writable(opened.tiles.base),
             static_cast<size_t>(opened.block_bytes) * opened.tiles.capacity};
    states = {writable(opened.tiles.states), file.data() + file.size()};
  }

  std::span<core::StoredRecord> records;
  std::span<std::byte> tiles;
  std::span<std::byte> states;
};

}  // namespace thimble::testing
