// Storage on raw flash, in two slots:
//
//   | file ............ | commit page || file ............ | commit page |
//
// A save erases the slot that is not current, commit page first, writes the file and reads it back,
// and only then programs the commit page. The current slot is the one with the later valid commit.
#pragma once

#include <span>

#include "runtime/base/status.hpp"

namespace thimble::core {

class FlashStorage {
 public:
  static Status check(const thimble_flash& flash);
  explicit FlashStorage(const thimble_flash& flash);

  [[nodiscard]] std::span<const std::byte> view() const;
  int32_t begin(uint64_t size);
  int32_t append(std::span<const std::byte> bytes);
  int32_t commit();
  // Nothing has to be undone, since a slot without its commit page is never read.
  void abort() { written_ = 0; }

 private:
  struct Commit {
    uint64_t sequence;  // 0 if the slot has no valid commit
    uint64_t size;
    uint64_t checksum;
  };

  [[nodiscard]] const std::byte* at(size_t offset) const;
  [[nodiscard]] std::span<std::byte> page() const;
  [[nodiscard]] size_t capacity() const { return slot_bytes_ - flash_.page_bytes; }
  [[nodiscard]] Commit read_commit(size_t slot) const;
  [[nodiscard]] size_t current_slot() const;
  int32_t program(size_t offset);
  int32_t flush_page();

  thimble_flash flash_;
  size_t slot_bytes_;
  size_t target_ = 0;   // the offset of the slot being written
  size_t written_ = 0;  // bytes appended, those still in the page buffer too
};

}  // namespace thimble::core
