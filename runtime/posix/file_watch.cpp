#include "runtime/posix/file_watch.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <new>
#include <tuple>
#include <utility>

#include "codecs/numeric.hpp"
#include "runtime/base/file_changes.hpp"
#include "runtime/posix/file_stamp.hpp"

namespace thimble::posix {
namespace {

// Watches are reused but never freed, so that the signal handler can walk them with no lock.
struct Watch {
  Watch* next = nullptr;
  std::atomic<std::byte*> data = nullptr;  // null if this watch is free
  std::atomic<size_t> size = 0;
  std::atomic<int> has_faulted = 0;  // a word: RISC-V has no instruction that exchanges a byte

  // The handler reads none of these.
  int descriptor = -1;
  uint64_t offset = 0;  // of `data` in the file
  size_t copied_bytes = 0;
  bool has_zeros = false;
  FileStamp stamp;
  bool is_settled = false;
  uint64_t changes = 0;
};

std::atomic<Watch*> first_watch = nullptr;
std::atomic<size_t> page_bytes = 0;
std::mutex mutex;  // of everything but the atomics
size_t watches_in_use = 0;
bool is_handler_set = false;
struct sigaction earlier_handler;

Watch* watch_at(const void* address) {
  for (Watch* watch = first_watch; watch != nullptr; watch = watch->next) {
    const auto begin = std::bit_cast<uintptr_t>(watch->data.load());
    if (begin != 0 && std::bit_cast<uintptr_t>(address) - begin < watch->size) return watch;
  }
  return nullptr;
}

bool map_zeros(std::byte* at, size_t size, int protection) {
  return mmap(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void pass_on(int number, siginfo_t* info, void* context) {
  if ((earlier_handler.sa_flags & SA_SIGINFO) != 0) {
    earlier_handler.sa_sigaction(number, info, context);
  } else if (earlier_handler.sa_handler != SIG_DFL && earlier_handler.sa_handler != SIG_IGN) {
    earlier_handler.sa_handler(number);
  } else {
    sigaction(number, &earlier_handler, nullptr);
    std::ignore = raise(number);
  }
}

void on_bus_error(int number, siginfo_t* info, void* context) {
  const int earlier_errno = errno;
  bool is_mended = false;
  // Only the kernel's signals have an address.
  if (Watch* watch = info->si_code > 0 ? watch_at(info->si_addr) : nullptr) {
    const auto offset = static_cast<size_t>(static_cast<std::byte*>(info->si_addr) - watch->data);
    const size_t page = offset / page_bytes * page_bytes;
    // The flag is set before the zeros are mapped, for a thread that reads them at once. It is set
    // again afterwards, in case another thread has cleared it in between.
    watch->has_faulted = 1;
    is_mended = map_zeros(watch->data + page, watch->size - page, PROT_READ);
    watch->has_faulted = 1;
  }
  if (!is_mended) pass_on(number, info, context);
  errno = earlier_errno;
}

void set_handler() {
  // Whoever set a handler before ours may have put the default back since.
  struct sigaction current {};
  sigaction(SIGBUS, nullptr, &current);
  if (std::exchange(is_handler_set, true) && current.sa_handler != SIG_DFL) return;
  struct sigaction ours {};
  ours.sa_sigaction = on_bus_error;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGBUS, &ours, &earlier_handler);
}

// Puts the earlier handler back, so that the library can be unloaded. If another was set after
// ours, it stays.
void unset_handler() {
  struct sigaction current {};
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_sigaction != on_bus_error) return;
  sigaction(SIGBUS, &earlier_handler, nullptr);
  is_handler_set = false;
}

Watch* free_watch() {
  for (Watch* watch = first_watch; watch != nullptr; watch = watch->next) {
    if (watch->data == nullptr) return watch;
  }
  auto* made = new (std::nothrow) Watch{first_watch};
  if (made != nullptr) first_watch = made;
  return made;
}

// Maps the pages that the file has now, and zeros after them. If that fails the zeros stay, and no
// checksum will match them.
void map_again(Watch& watch, uint64_t file_bytes) {
  const uint64_t left = file_bytes - std::min(file_bytes, watch.offset);
  const auto present = static_cast<size_t>(std::min<uint64_t>(left, watch.size));
  const size_t end = std::max(core::round_up<size_t>(present, page_bytes), watch.copied_bytes);
  if (watch.has_zeros && end > watch.copied_bytes) {
    std::ignore = mmap(watch.data + watch.copied_bytes, end - watch.copied_bytes, PROT_READ,
                       MAP_SHARED | MAP_FIXED, watch.descriptor,
                       static_cast<off_t>(watch.offset + watch.copied_bytes));
  }
  watch.has_zeros = end < watch.size;
  if (watch.has_zeros) map_zeros(watch.data + end, watch.size - end, PROT_READ);
}

void prepare_once() {
  page_bytes = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  // A child must not start with the mutex held by a thread that it does not have.
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
}

}  // namespace

int read_at(int descriptor, uint64_t offset, std::span<std::byte> bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const ssize_t size =
        pread(descriptor, &bytes[at], bytes.size() - at, static_cast<off_t>(offset + at));
    if (size == 0) break;
    if (size < 0 && errno != EINTR) return errno;
    at += static_cast<size_t>(std::max<ssize_t>(size, 0));
  }
  return 0;
}

int watch_mapping(std::span<std::byte> range, int descriptor, uint64_t offset) {
  static std::once_flag prepared;
  std::call_once(prepared, prepare_once);
  const std::scoped_lock lock(mutex);
  Watch* watch = free_watch();
  if (watch == nullptr) return ENOMEM;
  watch->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (watch->descriptor < 0) return errno;
  watch->offset = offset;
  watch->copied_bytes = 0;
  watch->has_zeros = false;
  watch->stamp = FileStamp::of_descriptor(descriptor);
  watch->is_settled = false;
  watch->has_faulted = 0;
  watch->size = range.size();
  watch->data = range.data();
  ++watches_in_use;
  set_handler();
  return 0;
}

int copy_start_of_mapping(const void* data, size_t bytes) {
  const std::scoped_lock lock(mutex);
  Watch& watch = *watch_at(data);
  const size_t begin = watch.copied_bytes;
  const auto before = static_cast<size_t>(static_cast<const std::byte*>(data) - watch.data);
  const auto end = core::round_up<size_t>(std::min<size_t>(before + bytes, watch.size), page_bytes);
  if (end <= begin) return 0;
  // A private mapping of the file would not do: cutting the file short discards its copies too.
  if (!map_zeros(watch.data + begin, end - begin, PROT_READ | PROT_WRITE)) return errno;
  watch.copied_bytes = end;
#if defined(MADV_POPULATE_WRITE)
  // All pages at once take less time than a fault for each. It is only advice.
  madvise(watch.data + begin, end - begin, MADV_POPULATE_WRITE);
#endif
  const std::span copy(watch.data + begin, end - begin);
  if (const int failure = read_at(watch.descriptor, watch.offset + begin, copy)) return failure;
  return mprotect(watch.data + begin, end - begin, PROT_READ) == 0 ? 0 : errno;
}

void unwatch_mapping(const void* data) {
  const std::scoped_lock lock(mutex);
  Watch* watch = watch_at(data);
  if (watch == nullptr) return;
  watch->data = nullptr;
  close(watch->descriptor);
  if (--watches_in_use == 0) unset_handler();
}

}  // namespace thimble::posix

uint64_t thimble::core::count_file_changes(const void* address) {
  const std::scoped_lock lock(posix::mutex);
  posix::Watch* watch = posix::watch_at(address);
  if (watch == nullptr) return 0;
  const bool has_faulted = watch->has_faulted.exchange(0) != 0;
  watch->has_zeros |= has_faulted;
  // A write changes a file's times before its bytes, so it shows here if its bytes have been read.
  const auto stamp = posix::FileStamp::of_descriptor(watch->descriptor);
  if (has_faulted || stamp != watch->stamp) {
    posix::map_again(*watch, static_cast<uint64_t>(stamp.size));
    ++watch->changes;
    watch->stamp = stamp;
    watch->is_settled = false;
  }
  if (!std::exchange(watch->is_settled, true)) stamp.settle(watch->descriptor);
  return watch->changes;
}
