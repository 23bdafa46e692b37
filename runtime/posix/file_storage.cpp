#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "runtime/api/handles.hpp"
#include "runtime/posix/atomic_file.hpp"
#include "runtime/posix/mapping.hpp"
#include "runtime/prefix/prefix_file.hpp"
#include "runtime/prefix/storage_callbacks.hpp"

namespace thimble::posix {
namespace {

// What is pinned was put there to be shared. Anything else is somebody's conversation.
Readers readers_of(std::span<const std::byte> bytes) {
  core::PrefixFile file;
  const bool is_shared =
      file.open(bytes).ok() && std::all_of(file.records.begin(), file.records.end(),
                                           [](const auto& record) { return record.is_pinned(); });
  return is_shared ? Readers::kAsBefore : Readers::kOwner;
}

class FileStorage {
 public:
  core::Status open(const char* path) {
    path_ = path;
    const core::Status status = content_.map_file(path);
    return status.code == THIMBLE_SYSTEM && status.needed == ENOENT ? core::Status{} : status;
  }

  [[nodiscard]] std::span<const std::byte> view() const { return content_.bytes(); }

  int32_t begin(uint64_t /*size*/) {
    written_ = buffered_ = 0;
    return file_.begin(path_, kPrefixOutput);
  }

  int32_t append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const size_t size = std::min(bytes.size(), buffer_.size() - buffered_);
      std::copy_n(bytes.begin(), size, &buffer_[buffered_]);
      bytes = bytes.subspan(size);
      buffered_ += size;
      if (const int failure = buffered_ == buffer_.size() ? flush() : 0) return failure;
    }
    return 0;
  }

  int32_t commit() {
    if (const int failure = flush()) return failure;
    Mapping next;
    if (const core::Status status = next.map_descriptor(file_.descriptor()); !status.ok()) {
      return status.code == THIMBLE_SYSTEM ? static_cast<int32_t>(status.needed) : EINVAL;
    }
    if (const int failure = file_.commit(readers_of(next.bytes()))) return failure;
    content_ = std::move(next);
    return 0;
  }

  void abort() {
    buffer_.fill(std::byte{0});
    file_.abort();
  }

 private:
  int flush() {
    const int failure = file_.write_at(written_, std::span(buffer_).first(buffered_));
    // The buffer may hold a visitor's tokens, which a wipe could not reach here.
    std::fill_n(buffer_.begin(), buffered_, std::byte{0});
    written_ += std::exchange(buffered_, 0);
    return failure;
  }

  std::string path_;
  Mapping content_;
  AtomicFile file_;
  uint64_t written_ = 0;
  size_t buffered_ = 0;
  std::array<std::byte, size_t{64} * 1024> buffer_{};
};

}  // namespace
}  // namespace thimble::posix

thimble_status thimble_file_storage_open(const char* path, thimble_storage* storage,
                                         thimble_error* error) {
  namespace core = thimble::core;
  using thimble::posix::FileStorage;
  return core::answer(error, [&] {
    return core::write_struct(storage, [&](thimble_storage& out) -> core::Status {
      THIMBLE_TRY(core::require(path));
      std::unique_ptr<FileStorage> made(new (std::nothrow) FileStorage);
      if (!made) return thimble::posix::system_error("the storage cannot be created", ENOMEM);
      THIMBLE_TRY(made->open(path));
      out = core::storage_callbacks(made.release());
      return {};
    });
  });
}

void thimble_file_storage_close(thimble_storage* storage) {
  if (storage == nullptr) return;
  delete static_cast<thimble::posix::FileStorage*>(std::exchange(storage->user, nullptr));
}
