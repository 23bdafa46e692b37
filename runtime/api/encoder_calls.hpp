// What the calls of thimble_search.h share: their handles, and their use of an arena.
#pragma once

#include "runtime/api/handles.hpp"
#include "runtime/base/utf8.hpp"
#include "runtime/encoder/encoder_team.hpp"
#include "runtime/search/index.hpp"
#include "runtime/thimble_search.h"

namespace thimble::core {

using EncoderHandle = FileHandle<EncoderFile, 0x636E6565626D6874>;
using IndexHandle = FileHandle<Index, 0x78646965626D6874>;

// One step of verifying an EncoderFile or an Index, which is null unless it was opened.
template <typename File>
Status verify_step(File* opened, bool* done) {
  THIMBLE_TRY(require(opened, done));
  const Status status = opened->file.verify_step();
  *done = opened->file.verified();
  return status;
}

inline Status read_text(thimble_text theirs, std::string_view& ours) {
  THIMBLE_TRY(require_data(theirs.text, theirs.size));
  ours = {theirs.text, theirs.size};
  return check_utf8(ours);
}

// A `Worker` is constructed from `subject`, the settings and a layout.
template <typename Worker, typename Subject>
uint64_t arena_bytes_of(const Subject& subject, const EncoderSettings& settings) {
  Layout counter;
  [[maybe_unused]] const Worker counted(subject, settings, counter);
  return counter.used();
}

template <typename Worker, typename Subject>
Status plan_arena(const Subject& subject, const thimble_options* options, uint64_t& arena_bytes) {
  thimble_options given{};
  EncoderSettings settings;
  THIMBLE_TRY(read_options(options, given));
  THIMBLE_TRY(settings.resolve(given));
  arena_bytes = arena_bytes_of<Worker>(subject, settings);
  return {};
}

// Lays out a Worker in the caller's arena, calls work(worker), and zeroes the arena.
template <typename Worker, typename Subject, typename Work>
Status in_arena(const CheckedFile& file, const Subject& subject, const thimble_options* options,
                const thimble_memory* memory, Work work) {
  thimble_options given{};
  thimble_memory buffers{};
  EncoderSettings settings;
  THIMBLE_TRY(read_options(options, given));
  THIMBLE_TRY(settings.resolve(given));
  THIMBLE_TRY(read_struct(memory, buffers));
  const uint64_t needed = arena_bytes_of<Worker>(subject, settings);
  THIMBLE_TRY(settings.prepare(given, buffers, needed));
  const Status status = file.while_whole([&] {
    Layout layout(static_cast<std::byte*>(buffers.arena));
    Worker worker(subject, settings, layout);
    const Guards::Raised raised(layout.guards());
    return work(worker);
  });
  std::memset(buffers.arena, 0, static_cast<size_t>(needed));
  return status;
}

}  // namespace thimble::core
