// Writes blocks to storage as a prefix file, in bounded steps.
//
// A save chooses the blocks, holds them so that they stay, validates each, verifies the model that
// they were computed from, and only then writes, so a damaged block never replaces a good file. If
// a block is refused meanwhile it starts again.
#pragma once

#include <span>

#include "runtime/kv/chain.hpp"
#include "runtime/kv/model_check.hpp"

namespace thimble::core {

class PrefixSaver {
 public:
  PrefixSaver() = default;
  PrefixSaver(BlockCache& cache, ModelCheck& model, uint32_t file_blocks, Layout& layout)
      : cache_(&cache), model_(&model), room_(layout.take<Entry>(file_blocks)) {}

  // Saves the pinned blocks and the sealed ones of `chain`, with its checkpoints. With no chain, a
  // file that has any other block counts as changed, so that such a save never leaves a visitor's
  // text behind.
  Status start(const thimble_storage& storage, const Chain* chain);
  Status step(thimble_save_state& state);
  void cancel();

  [[nodiscard]] bool holds_unpinned() const;

 private:
  enum class Phase : uint8_t { kIdle, kValidating, kWriting };

  struct Entry {
    BlockRef block;
    bool pinned;
  };

  // What is to be written next: a tile of an entry, or, after the last layer, a byte of its state.
  struct Cursor {
    uint32_t layer, head, entry;
    size_t byte;
  };

  [[nodiscard]] std::span<Entry> entries() const { return room_.first(count_); }
  [[nodiscard]] uint32_t blocks() const;  // the entries that are not checkpoints, which come first
  Status add(BlockRef block);
  Status add_chain(const Chain& chain);
  Status choose_blocks(const Chain* chain);
  void drop_refused();
  void start_again();
  [[nodiscard]] bool is_stored() const;
  Status begin_file();
  // These two take what they write off `budget`, and stop when that is used up.
  Status write_tiles(size_t& budget);
  Status write_states(size_t& budget);
  Status write_data();
  Status commit();
  Status append(std::span<const std::byte> bytes) const;
  Status advance(thimble_save_state& state);

  BlockCache* cache_ = nullptr;
  ModelCheck* model_ = nullptr;
  uint64_t model_verified_at_ = 0;  // of ModelCheck::passed
  std::span<Entry> room_;
  size_t count_ = 0;
  thimble_storage storage_{};
  bool only_pinned_ = false;
  Phase phase_ = Phase::kIdle;
  size_t validated_ = 0;  // entries
  Cursor next_{};
  uint64_t epoch_ = 0;
  uint64_t file_epoch_ = 0;
};

}  // namespace thimble::core
