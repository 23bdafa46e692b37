#include "runtime/prefix/flash_storage.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "codecs/checksum.hpp"
#include "codecs/numeric.hpp"

namespace thimble::core {
namespace {

uint64_t commit_checksum(uint64_t sequence, uint64_t size) {
  return checksum_of(std::array{sequence, size});
}

}  // namespace

Status FlashStorage::check(const thimble_flash& flash) {
  if (flash.base == nullptr || flash.page_buffer == nullptr || flash.erase == nullptr ||
      flash.program == nullptr || std::bit_cast<uintptr_t>(flash.base) % 8 != 0) {
    return invalid("flash needs an 8-byte aligned base, a page buffer and both callbacks");
  }
  if (flash.page_bytes == 0 || flash.page_bytes % 32 != 0 || flash.erase_bytes == 0 ||
      flash.erase_bytes % flash.page_bytes != 0 || flash.size / 2 < flash.erase_bytes) {
    return invalid("flash needs two erase blocks, each of whole pages of a multiple of 32 bytes");
  }
  return {};
}

FlashStorage::FlashStorage(const thimble_flash& flash)
    : flash_(flash), slot_bytes_(flash.size / 2 / flash.erase_bytes * flash.erase_bytes) {}

const std::byte* FlashStorage::at(size_t offset) const {
  return static_cast<const std::byte*>(flash_.base) + offset;
}

std::span<std::byte> FlashStorage::page() const {
  return {static_cast<std::byte*>(flash_.page_buffer), flash_.page_bytes};
}

FlashStorage::Commit FlashStorage::read_commit(size_t slot) const {
  const auto commit = load<Commit>(at(slot + capacity()));
  const bool valid =
      commit.checksum == commit_checksum(commit.sequence, commit.size) && commit.size <= capacity();
  return valid ? commit : Commit{};
}

size_t FlashStorage::current_slot() const {
  return read_commit(0).sequence > read_commit(slot_bytes_).sequence ? 0 : slot_bytes_;
}

std::span<const std::byte> FlashStorage::view() const {
  const size_t slot = current_slot();
  return {at(slot), static_cast<size_t>(read_commit(slot).size)};
}

int32_t FlashStorage::begin(uint64_t size) {
  if (size > capacity()) return THIMBLE_FLASH_FULL;
  target_ = slot_bytes_ - current_slot();
  written_ = 0;
  return flash_.erase(flash_.user, target_ + slot_bytes_ - flash_.erase_bytes);
}

int32_t FlashStorage::program(size_t offset) {
  if (const int32_t result = flash_.program(flash_.user, offset, flash_.page_buffer)) return result;
  return std::equal(page().begin(), page().end(), at(offset)) ? 0 : int32_t{THIMBLE_FLASH_MISREAD};
}

// Programs the page that the last byte appended lies in.
int32_t FlashStorage::flush_page() {
  const size_t offset = (written_ - 1) / flash_.page_bytes * flash_.page_bytes;
  // Each erase block is erased as its first page is reached, but for the last, which `begin`
  // erased.
  if (offset % flash_.erase_bytes == 0 && offset + flash_.erase_bytes < slot_bytes_) {
    if (const int32_t result = flash_.erase(flash_.user, target_ + offset)) return result;
  }
  return program(target_ + offset);
}

int32_t FlashStorage::append(std::span<const std::byte> bytes) {
  if (bytes.size() > capacity() - written_) return THIMBLE_FLASH_FULL;
  while (!bytes.empty()) {
    const auto room = page().subspan(written_ % flash_.page_bytes);
    const size_t size = std::min(room.size(), bytes.size());
    std::copy_n(bytes.begin(), size, room.begin());
    bytes = bytes.subspan(size);
    written_ += size;
    if (const int32_t result = size == room.size() ? flush_page() : 0) return result;
  }
  return 0;
}

int32_t FlashStorage::commit() {
  constexpr std::byte kErased{0xFF};
  if (const size_t used = written_ % flash_.page_bytes; used != 0) {
    std::fill_n(page().data() + used, flash_.page_bytes - used, kErased);
    if (const int32_t result = flush_page()) return result;
  }
  const uint64_t sequence = read_commit(slot_bytes_ - target_).sequence + 1;
  std::fill(page().begin(), page().end(), kErased);
  store(page().data(), Commit{sequence, written_, commit_checksum(sequence, written_)});
  return program(target_ + capacity());
}

}  // namespace thimble::core
