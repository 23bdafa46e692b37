#include "runtime/prefix/prefix_saver.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "runtime/kv/reuse.hpp"
#include "runtime/prefix/attach.hpp"
#include "runtime/prefix/prefix_file.hpp"

namespace thimble::core {
namespace {

Status storage_status(int32_t result, const char* detail) {
  if (result == 0) return {};
  return {THIMBLE_SYSTEM, detail, static_cast<uint64_t>(int64_t{result})};
}

std::span<const std::byte> stored_bytes(const thimble_storage& storage) {
  const void* data = nullptr;
  size_t size = 0;
  storage.view(storage.user, &data, &size);
  return {static_cast<const std::byte*>(data), size};
}

}  // namespace

uint32_t PrefixSaver::blocks() const {
  const auto all = entries();
  return static_cast<uint32_t>(std::count_if(all.begin(), all.end(), [&](const Entry& entry) {
    return !cache_->is_checkpoint(entry.block);
  }));
}

Status PrefixSaver::add(BlockRef block) {
  if (!cache_->is_sealed(block)) return {};
  for (Entry& entry : entries()) {
    if (cache_->record(entry.block).checksum != cache_->record(block).checksum) continue;
    entry.pinned |= cache_->is_pinned(block);
    // If a block is both in the file and in the arena, the arena's copy is written: it may have
    // been computed because the file's is damaged.
    if (entry.block.in_file() && !block.in_file()) {
      cache_->hold(block);
      entry.block = block;
    }
    return {};
  }
  if (count_ == room_.size()) {
    return {THIMBLE_BUFFER_TOO_SMALL,
            "the prefix file would hold more than the plan's file_tokens"};
  }
  cache_->hold(block);
  room_[count_++] = {block, cache_->is_pinned(block)};
  return {};
}

Status PrefixSaver::add_chain(const Chain& chain) {
  for (const BlockRef block : chain.blocks()) THIMBLE_TRY(add(block));
  // As many checkpoints are saved as one session could keep: the latest along its tokens, and the
  // earliest, which ends what another conversation is most likely to share.
  uint32_t latest = std::max<uint32_t>(cache_->checkpoints(), 1);
  std::optional<BlockRef> earliest;
  for (FoundCheckpoint found = last_checkpoint(chain, chain.committed()); found.position > 0;
       found = last_checkpoint(chain, found.position - 1)) {
    earliest = found.checkpoint;
    if (latest == 0) continue;
    THIMBLE_TRY(add(found.checkpoint));
    --latest;
  }
  return earliest && cache_->checkpoints() > 0 ? add(*earliest) : Status{};
}

Status PrefixSaver::choose_blocks(const Chain* chain) {
  for (uint32_t i = 0; i < cache_->file().size(); ++i) {
    if (cache_->is_pinned(BlockRef::file(i))) THIMBLE_TRY(add(BlockRef::file(i)));
  }
  if (chain != nullptr) THIMBLE_TRY(add_chain(*chain));
  for (uint32_t i = 0; i < cache_->slots().size(); ++i) {
    if (cache_->is_pinned(BlockRef::arena(i))) THIMBLE_TRY(add(BlockRef::arena(i)));
  }
  return {};
}

Status PrefixSaver::start(const thimble_storage& storage, const Chain* chain) {
  cancel();
  only_pinned_ = chain == nullptr;
  if (const Status status = choose_blocks(chain); !status.ok()) {
    cancel();
    return status;
  }
  const auto all = entries();
  const auto place = [&](const Entry& entry) {
    return std::tuple(cache_->is_checkpoint(entry.block), cache_->record(entry.block).index,
                      cache_->record(entry.block).checksum);
  };
  std::sort(all.begin(), all.end(),
            [&](const Entry& a, const Entry& b) { return place(a) < place(b); });
  // A pinned block is of no use without its parent, whose own flag may have been lost to damage.
  for (auto entry = all.rbegin(); entry != all.rend(); ++entry) {
    const uint64_t checksum = cache_->record(entry->block).checksum;
    const auto is_pinned_child = [&](const Entry& other) {
      return other.pinned && cache_->record(other.block).parent == checksum;
    };
    if (!entry->pinned) entry->pinned = std::any_of(all.begin(), all.end(), is_pinned_child);
  }
  storage_ = storage;
  phase_ = Phase::kValidating;
  model_verified_at_ = model_->after_a_round();
  epoch_ = cache_->epoch();
  file_epoch_ = cache_->file().epoch();
  return {};
}

void PrefixSaver::cancel() {
  if (phase_ == Phase::kWriting) storage_.abort(storage_.user);
  while (count_ > 0) cache_->release(room_[--count_].block);
  phase_ = Phase::kIdle;
  validated_ = 0;
}

bool PrefixSaver::holds_unpinned() const {
  const auto all = entries();
  return std::any_of(all.begin(), all.end(), [](const Entry& entry) { return !entry.pinned; });
}

void PrefixSaver::drop_refused() {
  epoch_ = cache_->epoch();
  size_t kept = 0;
  for (const Entry entry : entries()) {
    if (cache_->is_refused(entry.block)) {
      cache_->release(entry.block);
    } else {
      room_[kept++] = entry;
    }
  }
  if (std::exchange(count_, kept) != kept) start_again();
}

void PrefixSaver::start_again() {
  if (phase_ == Phase::kWriting) storage_.abort(storage_.user);
  model_verified_at_ = model_->after_a_round();
  file_epoch_ = cache_->file().epoch();
  phase_ = Phase::kValidating;
  validated_ = 0;
}

bool PrefixSaver::is_stored() const {
  const auto stored = stored_bytes(storage_);
  if (stored.empty()) return count_ == 0;
  if (stored.data() != cache_->file().start()) return false;
  const auto records = cache_->file().records();
  if (only_pinned_ && records.size() != count_) return false;
  for (uint32_t i = 0; i < records.size(); ++i) {
    if (cache_->is_refused(BlockRef::file(i))) return false;
    // In a save of only pinned blocks the entries decide, as the pin may be on a twin in the arena.
    const bool was_unpinned = records[i].is_pinned() && !cache_->is_pinned(BlockRef::file(i));
    if (was_unpinned && !only_pinned_) return false;
  }
  const auto all = entries();
  return std::all_of(all.begin(), all.end(), [&](const Entry& entry) {
    return std::any_of(records.begin(), records.end(), [&](const StoredRecord& record) {
      return record.block == cache_->record(entry.block) && (!entry.pinned || record.is_pinned());
    });
  });
}

Status PrefixSaver::append(std::span<const std::byte> bytes) const {
  return storage_status(storage_.append(storage_.user, bytes.data(), bytes.size()),
                        "the prefix file could not be written");
}

Status PrefixSaver::begin_file() {
  const PrefixHead head =
      PrefixHead::make(cache_->identity(), blocks(), static_cast<uint32_t>(count_) - blocks());
  phase_ = Phase::kWriting;
  next_ = {};
  THIMBLE_TRY(
      storage_status(storage_.begin(storage_.user, head.bytes().size() + head.header.data_bytes),
                     "the prefix file could not be created"));
  THIMBLE_TRY(append(head.bytes()));
  for (const Entry& entry : entries()) {
    const StoredRecord record = StoredRecord::make(cache_->record(entry.block), entry.pinned);
    THIMBLE_TRY(append(std::as_bytes(std::span(&record, 1))));
  }
  static constexpr std::array<std::byte, kFileAlignment> kZeros{};
  return append(std::span(kZeros).first(
      static_cast<size_t>(records_bytes(count_) - count_ * sizeof(StoredRecord))));
}

// The tiles go head by head, with that head's tile of every block together.
Status PrefixSaver::write_tiles(size_t& budget) {
  const KvFormat& format = cache_->identity().format;
  const uint32_t count = blocks();
  for (; next_.layer < format.layers(); ++next_.layer, next_.head = 0) {
    for (; next_.head < format.tiles_in(next_.layer); ++next_.head, next_.entry = 0) {
      const TileSlot slot = format.slot(next_.layer, next_.head);
      for (; next_.entry < count; ++next_.entry) {
        if (budget == 0) return {};
        THIMBLE_TRY(append({cache_->tile(room_[next_.entry].block, slot), slot.bytes}));
        budget -= std::min(budget, slot.bytes);
      }
    }
  }
  next_.entry = std::max(next_.entry, count);
  return {};
}

Status PrefixSaver::write_states(size_t& budget) {
  for (; next_.entry < count_; ++next_.entry, next_.byte = 0) {
    const auto state = cache_->state(room_[next_.entry].block);
    while (next_.byte < state.size()) {
      if (budget == 0) return {};
      const size_t size = std::min(state.size() - next_.byte, kStepBytes);
      THIMBLE_TRY(append(state.subspan(next_.byte, size)));
      next_.byte += size;
      budget -= std::min(budget, size);
    }
  }
  return {};
}

Status PrefixSaver::write_data() {
  size_t budget = kStepBytes;
  THIMBLE_TRY(write_tiles(budget));
  if (next_.layer < cache_->identity().format.layers()) return {};
  THIMBLE_TRY(write_states(budget));
  if (next_.entry < count_) return {};
  // If tiles were copied from a file that was changing, the next step starts again.
  if (cache_->notice_change()) return {};
  const auto bands = std::as_bytes(cache_->identity().format.bands());
  if (!bands.empty()) THIMBLE_TRY(append(bands));
  return commit();
}

Status PrefixSaver::commit() {
  const auto before = stored_bytes(storage_);
  const Status status =
      storage_status(storage_.commit(storage_.user), "the prefix file could not be committed");
  if (status.ok()) phase_ = Phase::kIdle;
  // A commit that failed late may still have replaced the content, and the old one is then gone.
  if (status.ok() || stored_bytes(storage_).data() != before.data()) {
    cancel();
    THIMBLE_TRY(attach_file(*cache_, stored_bytes(storage_)));
  }
  return status;
}

Status PrefixSaver::advance(thimble_save_state& state) {
  cache_->notice_change();
  if (file_epoch_ != cache_->file().epoch()) start_again();
  if (epoch_ != cache_->epoch()) drop_refused();
  if (phase_ == Phase::kWriting) {
    THIMBLE_TRY(write_data());
    if (phase_ == Phase::kIdle) state = THIMBLE_SAVE_WRITTEN;
    return {};
  }
  if (validated_ == 0 && is_stored()) {
    cancel();
    state = THIMBLE_SAVE_UNCHANGED;
    return {};
  }
  if (validated_ == count_) {
    // A save that adds no block only forgets, which a damaged model must not prevent.
    const auto all = entries();
    const bool adds_blocks =
        std::any_of(all.begin(), all.end(), [](const Entry& e) { return !e.block.in_file(); });
    return adds_blocks && model_->passed() < model_verified_at_ ? model_->step() : begin_file();
  }
  for (size_t bytes = 0; validated_ < count_ && bytes < kStepBytes; ++validated_) {
    const BlockRef block = room_[validated_].block;
    if (!cache_->validate(block)) return {};
    bytes += cache_->bytes_of(block);
  }
  return {};
}

Status PrefixSaver::step(thimble_save_state& state) {
  state = THIMBLE_SAVE_RUNNING;
  if (phase_ == Phase::kIdle) {
    return invalid("no save is under way: none was started, or a wipe or an attach ended it");
  }
  const Status status = advance(state);
  if (!status.ok()) cancel();
  return status;
}

}  // namespace thimble::core
