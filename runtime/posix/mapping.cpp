#include "runtime/posix/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <limits>

#include "runtime/api/handles.hpp"
#include "runtime/posix/file_watch.hpp"
#include "runtime/prefix/prefix_file.hpp"

namespace thimble::posix {
namespace {

// Metal shares a file with the GPU only if it is one mapping.
#if defined(__APPLE__)
constexpr bool kMayCopyTables = false;
#else
constexpr bool kMayCopyTables = true;
#endif

size_t bytes_into_page(uint64_t place) {
  return static_cast<size_t>(place % static_cast<uint64_t>(sysconf(_SC_PAGESIZE)));
}

std::span<std::byte> bytes_of(const thimble_mapping& range) {
  return {static_cast<std::byte*>(range.data), range.size};
}

// The range, with what comes before it in its first page.
std::span<std::byte> from_page_start(std::span<std::byte> range) {
  const size_t before = bytes_into_page(std::bit_cast<uintptr_t>(range.data()));
  return {range.data() - before, range.size() + before};
}

// How much of one of our files holds offsets and counts, which the core checks only once.
// Any other file gets a header's worth, in case it is later written over with one of ours. Only the
// first `known` bytes are safe to follow, so the answer may grow once more of them are known.
uint64_t table_bytes(std::span<const std::byte> file, uint64_t known) {
  if (file.size() < sizeof(core::FileHeader)) return 0;
  const auto header = core::load<core::FileHeader>(file.data());
  const bool has_weights = header.magic == core::kModelFile.magic ||
                           header.magic == core::kEncoderFile.magic ||
                           header.magic == core::kIndexFile.magic;
  if (!has_weights && header.magic != core::kPrefixFile.magic) return sizeof header;
  const uint64_t head = sizeof header + uint64_t{header.metadata_bytes};
  if (head > file.size()) return sizeof header;
  if (has_weights || known < head) return head;
  core::PrefixFile prefix;
  if (prefix.open(file).ok()) return head + prefix.records.size_bytes();
  // A file that is cut short cannot be attached, but its pinned texts are still read.
  std::span<const core::StoredRecord> blocks;
  return core::PrefixFile::read_blocks(file, blocks).ok() ? head + blocks.size_bytes() : head;
}

// A token needs a few pages of a model's per-layer embeddings. Without this advice, each fault
// would read megabytes around them.
void read_records_sparingly(std::span<std::byte> file) {
  if (file.size() < sizeof(core::FileHeader)) return;
  const auto header = core::load<core::FileHeader>(file.data());
  core::Model model;
  if ((header.features[0] & core::kPerLayerFeature) == 0 || !model.open(file).ok()) return;
  const core::Matrix records = model.per_layer_records();
  if (records.rows == 0) return;
  const auto pages = from_page_start(file.subspan(static_cast<size_t>(records.data - file.data())));
  madvise(pages.data(), pages.size(), MADV_RANDOM);
#if defined(MADV_NOHUGEPAGE)
  madvise(pages.data(), pages.size(), MADV_NOHUGEPAGE);
#endif
}

// Changed weights or tiles give wrong numbers, which are noticed. Changed tables would send the
// core out of bounds.
core::Status copy_tables(std::span<std::byte> file) {
  for (uint64_t copied = 0; kMayCopyTables;) {
    const uint64_t wanted = table_bytes(file, copied);
    if (wanted <= copied) break;
    if (const int failure = copy_start_of_mapping(file.data(), static_cast<size_t>(wanted))) {
      return system_error("the file cannot be read", failure);
    }
    copied = wanted;
  }
  return {};
}

// Here and below, `range` may hold a mapping after a failure too.
core::Status map_pages(uint64_t size, int protection, int flags, int descriptor, uint64_t offset,
                       thimble_mapping& range) {
  if (size == 0) return {};
  const size_t before = bytes_into_page(offset);
  if (size > std::numeric_limits<size_t>::max() - before) {
    return system_error("it cannot be mapped", ENOMEM);
  }
  const size_t whole = before + static_cast<size_t>(size);
  void* pages =
      mmap(nullptr, whole, protection, flags, descriptor, static_cast<off_t>(offset - before));
  if (pages == MAP_FAILED) return system_error("the memory cannot be mapped");
  range = {static_cast<std::byte*>(pages) + before, static_cast<size_t>(size)};
#if defined(MADV_HUGEPAGE)
  // Every token streams through the weights and the cache, and small pages slow that. It is only
  // advice, which many systems refuse.
  madvise(pages, whole, MADV_HUGEPAGE);
#endif
  return {};
}

core::Status map_memory(uint64_t size, bool lock, thimble_mapping& range) {
  THIMBLE_TRY(map_pages(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0, range));
  if (!lock || size == 0) return {};
  std::memset(range.data, 0, range.size);
  if (mlock(range.data, range.size) == 0) return {};
  return system_error("the arena cannot be locked: raise the memlock limit (ulimit -l)");
}

core::Status read_into_memory(int descriptor, uint64_t offset, uint64_t size,
                              thimble_mapping& range) {
  THIMBLE_TRY(map_memory(size, false, range));
  if (const int failure = read_at(descriptor, offset, bytes_of(range))) {
    return system_error("the file cannot be read", failure);
  }
  mprotect(range.data, range.size, PROT_READ);
  return {};
}

core::Status map_part(int descriptor, uint64_t offset, uint64_t size, thimble_mapping& range) {
  struct stat facts {};
  if (fstat(descriptor, &facts) != 0) return system_error("the file cannot be read");
  if (!S_ISREG(facts.st_mode)) return core::invalid("it is not a regular file");
  const auto file_bytes = static_cast<uint64_t>(facts.st_size);
  if (offset > file_bytes) {
    return {THIMBLE_INVALID_ARGUMENT, "the file ends before the offset", offset, file_bytes};
  }
  if (size == THIMBLE_TO_END) size = file_bytes - offset;
  if (size > file_bytes - offset) {
    return {THIMBLE_INVALID_ARGUMENT, "the file has too few bytes after the offset", size,
            file_bytes - offset};
  }
  if (size == 0) return {};
  if (offset % 8 != 0) return read_into_memory(descriptor, offset, size, range);

  THIMBLE_TRY(map_pages(size, PROT_READ, MAP_SHARED, descriptor, offset, range));
  if (const int failure = watch_mapping(from_page_start(bytes_of(range)), descriptor,
                                        offset - bytes_into_page(offset))) {
    return system_error("the file cannot be watched", failure);
  }
  THIMBLE_TRY(copy_tables(bytes_of(range)));
  read_records_sparingly(bytes_of(range));
  return {};
}

core::Status map_path(const char* path, thimble_mapping& range) {
  THIMBLE_TRY(core::require(path));
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return system_error("the file cannot be opened");
  const core::Status status = map_part(descriptor, 0, THIMBLE_TO_END, range);
  close(descriptor);
  return status;
}

template <typename Map, typename... Arguments>
thimble_status hand_over(thimble_mapping* mapping, thimble_error* error, Map map,
                         Arguments... arguments) {
  return core::answer(error, [&]() -> core::Status {
    THIMBLE_TRY(core::require(mapping));
    *mapping = {};
    const core::Status status = map(arguments..., *mapping);
    if (!status.ok()) thimble_unmap(mapping);
    return status;
  });
}

}  // namespace
}  // namespace thimble::posix

thimble_status thimble_map_file(const char* path, thimble_mapping* mapping, thimble_error* error) {
  return thimble::posix::hand_over(mapping, error, thimble::posix::map_path, path);
}

thimble_status thimble_map_descriptor(int descriptor, uint64_t offset, uint64_t size,
                                      thimble_mapping* mapping, thimble_error* error) {
  return thimble::posix::hand_over(mapping, error, thimble::posix::map_part, descriptor, offset,
                                   size);
}

thimble_status thimble_map_arena(uint64_t size, bool lock, thimble_mapping* mapping,
                                 thimble_error* error) {
  return thimble::posix::hand_over(mapping, error, thimble::posix::map_memory, size, lock);
}

void thimble_unmap(thimble_mapping* mapping) {
  if (mapping == nullptr) return;
  if (mapping->data != nullptr) {
    const auto pages = thimble::posix::from_page_start(thimble::posix::bytes_of(*mapping));
    thimble::posix::unwatch_mapping(pages.data());
    munmap(pages.data(), pages.size());
  }
  *mapping = {};
}
