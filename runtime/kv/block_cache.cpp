#include "runtime/kv/block_cache.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/file_changes.hpp"

namespace thimble::core {
namespace {

Status refusal_status(thimble_refusal refusal) {
  switch (refusal) {
    case THIMBLE_REFUSAL_OTHER_MODEL:
      return {THIMBLE_MISMATCH, "the prefix file was made with another model"};
    case THIMBLE_REFUSAL_OTHER_KV_FORMAT:
      return {THIMBLE_MISMATCH, "the prefix file was made with other KV widths"};
    case THIMBLE_REFUSAL_OTHER_ARITHMETIC:
      return {THIMBLE_MISMATCH,
              "the prefix file was made with another arithmetic: on another kind of backend (CPU, "
              "metal or xdna), or by another version"};
    default: return {};
  }
}

}  // namespace

BlockCache::BlockCache(const CacheIdentity& identity, TileRegion<std::byte> arena, uint32_t states,
                       uint32_t checkpoints, uint32_t file_blocks, Layout& layout)
    : identity_(&identity),
      fingerprint_(identity.fingerprint()),
      arena_(arena),
      slots_(layout.take<Slot>(arena.capacity + states)),
      checkpoints_(checkpoints),
      lost_pins_(layout.take<LostPin>(arena.capacity + states)),
      marks_(layout.take<FileMark>(file_blocks)) {
  static_assert(sizeof(Slot) == 176 && sizeof(LostPin) == 24 && sizeof(FileMark) == 1);
}

void BlockCache::reset() { std::fill(slots_.begin(), slots_.end(), Slot{}); }

const BlockRecord& BlockCache::record(BlockRef block) const {
  return block.in_file() ? file_.records[block.number()].block : slots_[block.number()].record;
}

TileRegion<const std::byte> BlockCache::region(BlockRef block) const {
  return block.in_file() ? file_.tiles
                         : TileRegion<const std::byte>{arena_.base, arena_.capacity, arena_.states};
}

std::span<const std::byte> BlockCache::state(BlockRef checkpoint) const {
  return region(checkpoint).state(checkpoint.number(), identity_->state_bytes);
}

std::span<std::byte> BlockCache::open_state(BlockRef checkpoint) const {
  return arena_.state(checkpoint.number(), identity_->state_bytes);
}

bool BlockCache::is_refused(BlockRef block) const {
  return block.in_file() ? marks_[block.number()].refused
                         : slots_[block.number()].state == State::kRefused;
}

bool BlockCache::is_sealed(BlockRef block) const {
  return block.in_file() ? !is_refused(block) : slots_[block.number()].state == State::kSealed;
}

bool BlockCache::is_pinned(BlockRef block) const {
  return is_sealed(block) &&
         (block.in_file() ? marks_[block.number()].pinned : slots_[block.number()].pinned);
}

BlockCache::Match BlockCache::find(const Place& place, std::span<const Token> tokens) const {
  return search(false, place, tokens);
}

BlockCache::Match BlockCache::find_checkpoint(const Place& place,
                                              std::span<const Token> tokens) const {
  return search(true, place, tokens);
}

BlockCache::Match BlockCache::search(bool checkpoints, const Place& place,
                                     std::span<const Token> tokens) const {
  Match best;
  const auto consider = [&](BlockRef block) {
    const BlockRecord& candidate = record(block);
    if (candidate.parent != place.parent || candidate.index != place.index) return;
    const bool is_shared = block.in_file() || is_pinned(block);
    if (!is_sealed(block) || (!is_shared && slots_[block.number()].owner != place.owner)) return;
    const auto held = std::span(candidate.tokens).first(std::min(candidate.count, kBlockTokens));
    const auto common = static_cast<uint32_t>(
        std::mismatch(held.begin(), held.end(), tokens.begin(), tokens.end()).first - held.begin());
    if (common > best.tokens && (!checkpoints || common == held.size())) best = {block, common};
  };
  // The file goes first and so wins ties: its blocks cost no arena.
  const Range in_file =
      checkpoints ? Range{file_.tiles.capacity, static_cast<uint32_t>(file_.records.size())}
                  : Range{0, file_.tiles.capacity};
  const Range in_arena =
      checkpoints ? Range{arena_.capacity, arena_blocks()} : Range{0, arena_.capacity};
  for (uint32_t i = in_file.begin; i < in_file.end; ++i) consider(BlockRef::file(i));
  for (uint32_t i = in_arena.begin; i < in_arena.end; ++i) consider(BlockRef::arena(i));
  return best;
}

bool BlockCache::validate(BlockRef block) {
  const BlockRecord claimed = record(block);
  if (block_checksum(*identity_, claimed, region(block), block.number()) == claimed.checksum) {
    return true;
  }
  ++refused_[THIMBLE_REFUSAL_CHECKSUM];
  ++epoch_;
  refuse(block);
  if (block.in_file() && !is_auditing()) audited_ = 0;
  // A checkpoint is checked as it is copied, and nothing is ever computed from it in place.
  if (is_checkpoint(block)) return false;
  refuse_descendants(claimed);
  return false;
}

void BlockCache::refuse_arena() {
  ++epoch_;
  for (uint32_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].state != State::kFree) refuse(BlockRef::arena(i));
  }
}

uint32_t BlockCache::audit_step() {
  uint32_t refused = 0;
  for (size_t bytes = 0; is_auditing() && bytes < kStepBytes; ++audited_) {
    const BlockRef block = BlockRef::file(audited_);
    if (!is_pinned(block)) continue;
    if (!validate(block)) ++refused;
    bytes += bytes_of(block);
  }
  return refused;
}

bool BlockCache::notice_change() {
  if (attached_ == nullptr) return false;
  const uint64_t before = std::exchange(file_changes_, count_file_changes(attached_));
  if (file_changes_ == before) return false;
  ++epoch_;
  ++file_epoch_;
  return true;
}

void BlockCache::lose_pin(const BlockRecord& lost, bool of_checkpoint) {
  const auto known = lost_pins();
  const auto is_same = [&](const LostPin& pin) { return pin.checksum == lost.checksum; };
  if (known.size() == lost_pins_.size() || std::any_of(known.begin(), known.end(), is_same)) return;
  lost_pins_[lost_pin_count_++] = {lost.checksum, lost.parent,
                                   lost.index * kBlockTokens + lost.count, of_checkpoint};
}

void BlockCache::refuse(BlockRef block) {
  if (is_pinned(block)) lose_pin(record(block), is_checkpoint(block));
  if (block.in_file()) {
    marks_[block.number()].refused = true;
    return;
  }
  Slot& slot = slots_[block.number()];
  slot.pinned = false;
  slot.state = slot.holders > 0 ? State::kRefused : State::kFree;
}

// If the damage came while the ancestor was in use, they have good checksums over wrong values, and
// would chain on to its recomputed twin.
void BlockCache::refuse_descendants(const BlockRecord& ancestor) {
  const auto is_child_of_refused = [&](const BlockRecord& child) {
    return child.parent == ancestor.checksum ||
           std::any_of(slots_.begin(), slots_.end(), [&](const Slot& slot) {
             return slot.doomed && slot.record.checksum == child.parent;
           });
  };
  for (uint32_t i = arena_.capacity; i < slots_.size(); ++i) {
    // It stands inside the ancestor, or inside a sibling.
    if (slots_[i].state == State::kSealed && slots_[i].record.parent == ancestor.parent)
      refuse(BlockRef::arena(i));
  }
  bool found = true;
  for (uint32_t index = ancestor.index + 1; found; ++index) {
    found = false;
    for (uint32_t i = 0; i < slots_.size(); ++i) {
      Slot& slot = slots_[i];
      if (slot.state != State::kSealed || slot.record.index != index) continue;
      if (!is_child_of_refused(slot.record)) continue;
      refuse(BlockRef::arena(i));
      slot.doomed = found = true;
    }
  }
  for (Slot& slot : slots_) slot.doomed = false;
}

void BlockCache::hold(BlockRef block) {
  if (!block.in_file()) ++slots_[block.number()].holders;
}

void BlockCache::release(BlockRef block) {
  if (block.in_file()) return;
  Slot& slot = slots_[block.number()];
  slot.last_used = ++clock_;
  if (--slot.holders == 0 && slot.state != State::kSealed) slot.state = State::kFree;
}

void BlockCache::zero(uint32_t number) {
  if (number >= arena_.capacity) {
    std::memset(open_state(BlockRef::arena(number)).data(), 0,
                static_cast<size_t>(identity_->state_bytes));
  } else {
    identity_->format.for_each_tile([&](const TileFormat&, TileSlot slot) {
      std::memset(arena_.tile(slot, number), 0, slot.bytes);
    });
  }
}

std::optional<BlockRef> BlockCache::claim(Range numbers, uint32_t start, bool zeroed) {
  std::optional<uint32_t> chosen;
  for (uint32_t i = 0; i < numbers.size(); ++i) {
    const uint32_t number = numbers.begin + (start + i) % numbers.size();
    const Slot& slot = slots_[number];
    if (slot.holders > 0 || slot.pinned) continue;
    if (slot.state == State::kFree || !chosen || slot.last_used < slots_[*chosen].last_used) {
      chosen = number;
    }
    if (slot.state == State::kFree) break;
  }
  if (!chosen) return std::nullopt;
  if (slots_[*chosen].state == State::kSealed && *chosen < arena_.capacity) ++evicted_;
  if (zeroed) zero(*chosen);
  slots_[*chosen] = {};
  slots_[*chosen].holders = 1;
  slots_[*chosen].state = State::kOpen;
  slots_[*chosen].written = true;
  return BlockRef::arena(*chosen);
}

std::optional<BlockRef> BlockCache::allocate(std::optional<BlockRef> near) {
  return claim({0, arena_.capacity}, near && !near->in_file() ? near->number() + 1 : 0, true);
}

std::optional<BlockRef> BlockCache::allocate_copy(BlockRef source) {
  const std::optional<BlockRef> copy = allocate(source);
  if (!copy) return std::nullopt;
  identity_->format.for_each_tile([&](const TileFormat&, TileSlot slot) {
    std::memcpy(open_tile(*copy, slot), tile(source, slot), slot.bytes);
  });
  return copy;
}

std::optional<BlockRef> BlockCache::allocate_state(std::span<const std::byte> source) {
  const std::optional<BlockRef> claimed =
      claim({arena_.capacity, arena_blocks()}, 0, source.empty());
  if (claimed) std::copy(source.begin(), source.end(), open_state(*claimed).begin());
  return claimed;
}

std::optional<BlockRef> BlockCache::reopen_state(BlockRef source, bool keep) {
  if (keep || !is_only_ours(source)) {
    if (const std::optional<BlockRef> copy = allocate_state(state(source))) {
      release(source);
      return copy;
    }
    if (!is_only_ours(source)) return std::nullopt;
  }
  slots_[source.number()].record = {};
  slots_[source.number()].state = State::kOpen;
  return source;
}

bool BlockCache::is_only_ours(BlockRef held) const {
  return !held.in_file() && slots_[held.number()].holders == 1 && !is_pinned(held);
}

std::optional<BlockRef> BlockCache::reopen(BlockRef source, uint32_t rows) {
  const bool is_ours = is_only_ours(source);
  // A copy keeps the source for others, unless the new block will contain it or there is no room.
  std::optional<BlockRef> target;
  if (!is_ours || rows < record(source).count) target = allocate_copy(source);
  if (!target && !is_ours) return std::nullopt;
  const BlockRef opened = target.value_or(source);
  identity_->format.for_each_tile([&](const TileFormat& format, TileSlot slot) {
    if (rows < record(source).count) clear_rows(format, rows, open_tile(opened, slot));
  });
  if (target) release(source);
  slots_[opened.number()].record = {};
  slots_[opened.number()].state = State::kOpen;
  return opened;
}

void BlockCache::seal(BlockRef block, const Place& place, std::span<const Token> tokens) {
  Slot& slot = slots_[block.number()];
  slot.owner = place.owner;
  slot.record = {0, place.parent, place.index, static_cast<uint32_t>(tokens.size()), {}};
  std::copy(tokens.begin(), tokens.end(), slot.record.tokens.begin());
  slot.record.checksum = block_checksum(*identity_, slot.record, region(block), block.number());
  for (Slot& twin : slots_) {
    if (twin.state != State::kSealed || twin.holders > 0 || twin.record != slot.record) continue;
    if (!twin.pinned && twin.owner != slot.owner) continue;
    slot.pinned |= twin.pinned;
    twin.pinned = false;
    twin.state = State::kFree;
  }
  const auto lost = lost_pins_.first(lost_pin_count_);
  const auto kept = std::remove_if(lost.begin(), lost.end(), [&](const LostPin& pin) {
    return pin.checksum == slot.record.checksum;
  });
  if (kept != lost.end()) slot.pinned |= !is_checkpoint(block) || pinned_states() < checkpoints_;
  lost_pin_count_ = static_cast<size_t>(kept - lost.begin());
  slot.state = State::kSealed;
}

void BlockCache::pin(BlockRef block) {
  if (block.in_file()) {
    marks_[block.number()].pinned = true;
  } else {
    slots_[block.number()].pinned = true;
  }
}

void BlockCache::unpin_all() {
  for (Slot& slot : slots_) slot.pinned = false;
  for (FileMark& mark : marks_.first(file_.records.size())) mark.pinned = false;
  lost_pin_count_ = 0;
}

uint32_t BlockCache::pinned_states() const {
  const auto states = slots_.subspan(arena_.capacity);
  return static_cast<uint32_t>(
      std::count_if(states.begin(), states.end(), [](const Slot& slot) { return slot.pinned; }));
}

size_t BlockCache::bytes_of(BlockRef block) const {
  return is_checkpoint(block) ? state(block).size() : identity_->format.block_bytes();
}

void BlockCache::wipe() {
  for (uint32_t i = 0; i < slots_.size(); ++i) {
    if (!slots_[i].written || slots_[i].holders > 0 || slots_[i].pinned) continue;
    zero(i);
    slots_[i] = {};
  }
}

Status BlockCache::attach(std::span<const std::byte> file) {
  ++epoch_;
  ++file_epoch_;
  attached_ = nullptr;
  file_ = {};
  if (file.empty()) return {};
  PrefixFile opened;
  if (const Status status = opened.open(file); !status.ok()) {
    ++refused_[THIMBLE_REFUSAL_UNREADABLE_FILE];
    return status;
  }
  if (const thimble_refusal refusal = opened.compare(*identity_); refusal != THIMBLE_REFUSAL_NONE) {
    refused_[static_cast<size_t>(refusal)] += opened.records.size();
    return refusal_status(refusal);
  }
  if (opened.records.size() > marks_.size()) {
    refused_[THIMBLE_REFUSAL_UNREADABLE_FILE] += opened.records.size();
    return {THIMBLE_BUFFER_TOO_SMALL, "the prefix file holds more than the plan's file_tokens",
            uint64_t{opened.records.size()} * kBlockTokens, uint64_t{marks_.size()} * kBlockTokens};
  }
  attached_ = file.data();
  file_ = opened;
  file_changes_ = count_file_changes(attached_);
  audited_ = static_cast<uint32_t>(file_.records.size());
  uint32_t repairs = 0;
  for (uint32_t i = 0; i < file_.records.size(); ++i) {
    const StoredRecord& stored = file_.records[i];
    marks_[i] = {!stored.intact(), stored.is_pinned()};
    if (!marks_[i].refused) continue;
    ++refused_[THIMBLE_REFUSAL_CHECKSUM];
    const StoredRecord meant =
        ++repairs <= kMostRepairs ? stored.repaired().value_or(stored) : stored;
    if (meant.is_pinned()) lose_pin(meant.block, is_checkpoint(BlockRef::file(i)));
  }
  return {};
}

void BlockCache::describe(thimble_pool_stats& stats) const {
  stats.blocks = arena_.capacity;
  for (const Slot& slot : slots_.first(arena_.capacity)) {
    stats.blocks_in_use += slot.holders > 0 ? 1 : 0;
    stats.blocks_cached += slot.state == State::kSealed ? 1 : 0;
    stats.blocks_pinned += slot.pinned ? 1 : 0;
  }
  stats.file_blocks = file_.tiles.capacity;
  stats.evicted_blocks = evicted_;
  std::copy(refused_.begin(), refused_.end(), stats.refused_blocks);
}

}  // namespace thimble::core
