#include "runtime/kv/prefix_saver.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace thimble::core {
namespace {

Status storage_status(int32_t result, const char* detail) {
  if (result == 0) return {};
  return {THIMBLE_SYSTEM, detail, static_cast<uint64_t>(int64_t{result})};
}

std::span<const std::byte> view(const thimble_storage& storage) {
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
    // Of twins, the one in the arena is written: it may be there because the file's is damaged.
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

Status PrefixSaver::start(const thimble_storage& storage, const Sequence* chain) {
  cancel();
  only_pinned_ = chain == nullptr;
  Status status;
  const auto add_if = [&](bool wanted, BlockRef block) {
    if (wanted && status.ok()) status = add(block);
  };
  for (uint32_t i = 0; i < cache_->file().records.size(); ++i) {
    add_if(cache_->is_pinned(BlockRef::file(i)), BlockRef::file(i));
  }
  if (chain != nullptr) {
    for (const BlockRef block : chain->blocks()) add_if(true, block);
    chain->for_each_checkpoint([&](BlockRef checkpoint) { add_if(true, checkpoint); });
  }
  for (uint32_t i = 0; i < cache_->arena_blocks(); ++i) {
    add_if(cache_->is_pinned(BlockRef::arena(i)), BlockRef::arena(i));
  }
  if (!status.ok()) {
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
    entry->pinned = entry->pinned || std::any_of(all.begin(), all.end(), [&](const Entry& child) {
                      return child.pinned && cache_->record(child.block).parent ==
                                                 cache_->record(entry->block).checksum;
                    });
  }
  storage_ = storage;
  phase_ = Phase::kValidating;
  model_verified_at_ = model_->after_a_round();
  epoch_ = cache_->epoch();
  file_epoch_ = cache_->file_epoch();
  return {};
}

void PrefixSaver::cancel() {
  if (phase_ == Phase::kWriting) storage_.abort(storage_.user);
  while (count_ > 0) cache_->release(room_[--count_].block);
  phase_ = Phase::kIdle;
  done_ = 0;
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
  file_epoch_ = cache_->file_epoch();
  phase_ = Phase::kValidating;
  done_ = 0;
}

bool PrefixSaver::is_stored() const {
  const auto stored = view(storage_);
  if (stored.empty() || stored.data() != cache_->attached()) return stored.empty() && count_ == 0;
  const auto records = cache_->file().records;
  if (only_pinned_ && records.size() != count_) return false;
  for (uint32_t i = 0; i < records.size(); ++i) {
    // With only pinned blocks the entries decide, as a pin may now be on a twin in the arena.
    if (cache_->is_refused(BlockRef::file(i)) ||
        (records[i].is_pinned() && !only_pinned_ && !cache_->is_pinned(BlockRef::file(i)))) {
      return false;
    }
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
  done_ = 0;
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

Status PrefixSaver::write_data() {
  const KvFormat& format = cache_->identity().format;
  const uint32_t count = blocks();
  const uint64_t tiles = uint64_t{count} * format.layers() * format.kv_heads();
  const auto pieces = ceil_div<uint64_t>(cache_->identity().state_bytes, kStepBytes);
  const auto part = [&](uint64_t number) -> std::span<const std::byte> {
    if (number < tiles) {
      const auto head = static_cast<uint32_t>(number / count);
      const TileSlot slot = format.slot(head / format.kv_heads(), head % format.kv_heads());
      return {cache_->tile(room_[static_cast<size_t>(number % count)].block, slot), slot.bytes};
    }
    const auto rest =
        cache_->state(room_[static_cast<size_t>(count + (number - tiles) / pieces)].block)
            .subspan(static_cast<size_t>((number - tiles) % pieces) * kStepBytes);
    return rest.first(std::min(rest.size(), kStepBytes));
  };
  const uint64_t parts = tiles + (count_ - count) * pieces;
  for (size_t bytes = 0; done_ < parts && bytes < kStepBytes; ++done_) {
    const auto next = part(done_);
    if (!next.empty()) THIMBLE_TRY(append(next));
    bytes += next.size();
  }
  if (done_ < parts) return {};
  // If tiles were copied from a file that was changing, the next step starts again.
  return cache_->notice_change() ? Status{} : commit();
}

Status PrefixSaver::commit() {
  const auto before = view(storage_);
  const Status status =
      storage_status(storage_.commit(storage_.user), "the prefix file could not be committed");
  if (status.ok()) phase_ = Phase::kIdle;
  // A commit that failed late may still have replaced the content, and the old one is then gone.
  if (status.ok() || view(storage_).data() != before.data()) {
    cancel();
    THIMBLE_TRY(cache_->attach(view(storage_)));
  }
  return status;
}

Status PrefixSaver::advance(thimble_save_state& state) {
  cache_->notice_change();
  if (file_epoch_ != cache_->file_epoch()) start_again();
  if (epoch_ != cache_->epoch()) drop_refused();
  if (phase_ == Phase::kWriting) {
    THIMBLE_TRY(write_data());
    if (phase_ == Phase::kIdle) state = THIMBLE_SAVE_WRITTEN;
    return {};
  }
  if (done_ == 0 && is_stored()) {
    cancel();
    state = THIMBLE_SAVE_UNCHANGED;
    return {};
  }
  if (done_ == count_) {
    // A save that adds no block only forgets, which a damaged model must not prevent.
    const auto all = entries();
    const bool adds_blocks =
        std::any_of(all.begin(), all.end(), [](const Entry& e) { return !e.block.in_file(); });
    return adds_blocks && model_->passed() < model_verified_at_ ? model_->step() : begin_file();
  }
  for (size_t bytes = 0; done_ < count_ && bytes < kStepBytes; ++done_) {
    const BlockRef block = room_[static_cast<size_t>(done_)].block;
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
