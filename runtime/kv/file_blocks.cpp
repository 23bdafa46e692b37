#include "runtime/kv/file_blocks.hpp"

#include <utility>

#include "codecs/checksum.hpp"
#include "runtime/base/file_changes.hpp"

namespace thimble::core {
namespace {

uint64_t record_checksum(const StoredRecord& record) {
  return checksum_of(record.block, checksum_of(record.flags));
}

}  // namespace

StoredRecord StoredRecord::make(const BlockRecord& block, bool pinned) {
  StoredRecord record{block, pinned ? kPinned : 0, 0};
  record.checksum = record_checksum(record);
  return record;
}

bool StoredRecord::intact() const {
  return checksum == record_checksum(*this) && block.count >= 1 && block.count <= kBlockTokens;
}

StoredRecord RecordRepair::operator()(const StoredRecord& record) {
  if (record.intact() || tries_left_ == 0) return record;
  --tries_left_;
  StoredRecord tried = record;
  for (std::byte& byte : std::as_writable_bytes(std::span(&tried, 1))) {
    for (unsigned bit = 0; bit < 8; ++bit) {
      byte ^= std::byte{1} << bit;
      if (tried.intact()) return tried;
      byte ^= std::byte{1} << bit;
    }
  }
  return record;
}

void FileBlocks::attach(const std::byte* start, std::span<const StoredRecord> records,
                        TileRegion<const std::byte> tiles) {
  start_ = start;
  records_ = records;
  tiles_ = tiles;
  changes_ = start == nullptr ? 0 : count_file_changes(start);
  ++epoch_;
  for (uint32_t number = 0; number < size(); ++number) {
    marks_[number] = {!records[number].intact(), records[number].is_pinned()};
  }
}

void FileBlocks::unpin_all() {
  for (Mark& mark : marks_.first(size())) mark.pinned = false;
}

bool FileBlocks::notice_change() {
  if (start_ == nullptr) return false;
  const uint64_t before = std::exchange(changes_, count_file_changes(start_));
  if (changes_ == before) return false;
  ++epoch_;
  return true;
}

}  // namespace thimble::core
