// The blocks and checkpoints of the attached prefix file. They are read where they lie, so all that
// the arena holds of each is whether it is pinned, and whether it was refused.
#pragma once

#include <optional>
#include <span>

#include "runtime/base/layout.hpp"
#include "runtime/kv/block.hpp"

namespace thimble::core {

// A record as a file has it.
struct StoredRecord {
  static constexpr uint64_t kPinned = 1;

  BlockRecord block;
  uint64_t flags;
  uint64_t checksum;  // of the two above

  static StoredRecord make(const BlockRecord& block, bool pinned);
  [[nodiscard]] bool intact() const;
  [[nodiscard]] bool is_pinned() const { return (flags & kPinned) != 0; }
};
static_assert(sizeof(StoredRecord) == 168);

// Works out what a file's damaged records said, to learn which text was pinned. The blocks that
// they belong to are never reused.
class RecordRepair {
 public:
  // The record with its one wrong bit put right, or else as it is.
  StoredRecord operator()(const StoredRecord& record);

 private:
  // More damage than this is not the odd flipped bit, and trying every bit would only take time.
  uint32_t tries_left_ = 8;
};

class FileBlocks {
 public:
  FileBlocks() = default;
  FileBlocks(uint32_t capacity, Layout& layout) : marks_(layout.take<Mark>(capacity)) {}

  // The most records that a file may have.
  [[nodiscard]] size_t capacity() const { return marks_.size(); }

  // The file starts at `start`. A record that is not intact is refused at once.
  void attach(const std::byte* start, std::span<const StoredRecord> records,
              TileRegion<const std::byte> tiles);
  void detach() { attach(nullptr, {}, {}); }

  [[nodiscard]] const std::byte* start() const { return start_; }
  [[nodiscard]] std::span<const StoredRecord> records() const { return records_; }
  [[nodiscard]] const TileRegion<const std::byte>& memory() const { return tiles_; }
  [[nodiscard]] uint32_t size() const { return static_cast<uint32_t>(records_.size()); }
  [[nodiscard]] Range of_blocks() const { return {0, tiles_.capacity}; }
  [[nodiscard]] Range of_states() const { return {tiles_.capacity, size()}; }

  [[nodiscard]] bool is_refused(uint32_t number) const { return marks_[number].refused; }
  [[nodiscard]] bool is_pinned(uint32_t number) const { return marks_[number].pinned; }
  void refuse(uint32_t number) { marks_[number].refused = true; }
  void pin(uint32_t number) { marks_[number].pinned = true; }
  void unpin_all();

  // True if the file's bytes may have changed since this was last asked.
  bool notice_change();
  // Grows with each such change, and each time that a file is attached or detached.
  [[nodiscard]] uint64_t epoch() const { return epoch_; }

 private:
  struct Mark {
    bool refused : 1;
    bool pinned : 1;
  };
  static_assert(sizeof(Mark) == 1, "a plan is the same on every target");

  const std::byte* start_ = nullptr;
  std::span<const StoredRecord> records_;
  TileRegion<const std::byte> tiles_;
  std::span<Mark> marks_;
  uint64_t changes_ = 0;  // of count_file_changes
  uint64_t epoch_ = 0;
};

}  // namespace thimble::core
