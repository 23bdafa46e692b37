// What the calls of thimble_search.h share: their handles, and their use of an arena.
#pragma once

#include "runtime/api/handles.hpp"
#include "runtime/encoder/encoder_team.hpp"
#include "runtime/search/index.hpp"
#include "runtime/thimble_search.h"

namespace thimble::core {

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

  template <typename Opaque>
  static Status verify_step(Opaque* opaque, bool* done) {
    File* opened = unwrap(opaque);
    THIMBLE_TRY(require(opened, done));
    const Status status = opened->file.verify_step();
    *done = opened->file.verified();
    return status;
  }
};

using EncoderHandle = FileHandle<EncoderFile, 0x636E6565626D6874>;
using IndexHandle = FileHandle<Index, 0x78646965626D6874>;

inline Status read_text(thimble_text theirs, std::string_view& ours) {
  THIMBLE_TRY(require_data(theirs.text, theirs.size));
  ours = {theirs.text, theirs.size};
  return check_utf8(ours);
}

// A `Worker` is constructed from `subject`, the settings and a layout.
template <typename Worker, typename Subject>
Status plan_arena(const Subject& subject, const thimble_options* options, uint64_t& arena_bytes) {
  thimble_options given{};
  EncoderSettings settings;
  THIMBLE_TRY(read_options(options, given));
  THIMBLE_TRY(settings.resolve(given));
  Layout counter;
  [[maybe_unused]] const Worker counted(subject, settings, counter);
  arena_bytes = counter.used();
  return {};
}

// Lays out a Worker in the caller's arena, calls work(worker), and zeroes the arena.
template <typename Worker, typename Subject, typename Work>
Status in_arena(const CheckedFile& file, const Subject& subject, const thimble_options* options,
                const thimble_memory* memory, Work work) {
  uint64_t needed = 0;
  thimble_options given{};
  thimble_memory buffers{};
  EncoderSettings settings;
  THIMBLE_TRY(plan_arena<Worker>(subject, options, needed));
  THIMBLE_TRY(read_options(options, given));
  THIMBLE_TRY(read_struct(memory, buffers));
  THIMBLE_TRY(settings.resolve(given));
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
