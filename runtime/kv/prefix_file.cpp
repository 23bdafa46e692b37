#include "runtime/kv/prefix_file.hpp"

#include <algorithm>

#include "codecs/checksum.hpp"
#include "prefix_generated.h"

namespace thimble::core {
namespace {

// The FlatBuffer of prefix.fbs, up to the elements of `widths`.
struct PrefixTable {
  uint32_t root = 32;
  // Its own size, the table's size, and where each field is in the table.
  std::array<uint16_t, 14> vtable = {24, 64, 8, 16, 4, 40, 44, 48, 60, 24, 32, 52, 0, 0};
  int32_t to_vtable = 28;
  uint32_t arithmetic = 0;
  uint64_t model = 0;
  uint64_t block_bytes = 0;
  uint64_t state_bytes = 0;
  uint64_t state_format = 0;
  uint32_t blocks = 0;
  uint32_t kv_heads = 0;
  uint32_t head_size = 0;
  uint32_t checkpoints = 0;
  uint32_t padding = 0;
  uint32_t to_widths = 4;
};
static_assert(sizeof(PrefixTable) == 96);

uint64_t record_checksum(const StoredRecord& record) {
  return checksum_of(record.block, checksum_of(record.flags));
}

Status read_metadata(const Container& container, const schema::Prefix*& stored) {
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(container.metadata.data()),
                                 container.metadata.size());
  if (container.metadata.empty() || !schema::VerifyPrefixBuffer(verifier)) {
    return damaged("the prefix file's metadata is malformed");
  }
  stored = schema::GetPrefix(container.metadata.data());
  return {};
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

std::optional<StoredRecord> StoredRecord::repaired() const {
  StoredRecord tried = *this;
  for (std::byte& byte : std::as_writable_bytes(std::span(&tried, 1))) {
    for (unsigned bit = 0; bit < 8; ++bit) {
      byte ^= std::byte{1} << bit;
      if (tried.intact()) return tried;
      byte ^= std::byte{1} << bit;
    }
  }
  return std::nullopt;
}

Status PrefixFile::read_blocks(std::span<const std::byte> file,
                               std::span<const StoredRecord>& blocks) {
  Container container;
  const Status status = open_container(kPrefixFile, file, container);
  if (!status.ok() && container.metadata.empty()) return status;
  const schema::Prefix* stored = nullptr;
  THIMBLE_TRY(read_metadata(container, stored));
  blocks = {reinterpret_cast<const StoredRecord*>(container.data.data()),
            std::min<size_t>(stored->blocks(), container.data.size() / sizeof(StoredRecord))};
  return {};
}

Status PrefixFile::open(std::span<const std::byte> file) {
  Container container;
  THIMBLE_TRY(open_container(kPrefixFile, file, container));
  const schema::Prefix* metadata = nullptr;
  THIMBLE_TRY(read_metadata(container, metadata));
  const schema::Prefix& stored = *metadata;
  const uint32_t blocks = stored.blocks();
  const uint64_t count = uint64_t{blocks} + stored.checkpoints();
  const uint64_t states_at = records_bytes(count) + blocks * stored.block_bytes();
  if ((stored.block_bytes() | stored.state_bytes() | count) >> 31U != 0 ||
      container.data.size() < states_at + stored.checkpoints() * stored.state_bytes()) {
    return damaged("the prefix file's size contradicts its metadata");
  }
  *this = {
      stored.model(),
      stored.arithmetic(),
      stored.kv_heads(),
      stored.head_size(),
      stored.block_bytes(),
      stored.state_bytes(),
      stored.state_format(),
      {stored.widths()->data(), stored.widths()->size()},
      {reinterpret_cast<const StoredRecord*>(container.data.data()), static_cast<size_t>(count)},
      {container.data.data() + records_bytes(count), blocks, container.data.data() + states_at}};
  return {};
}

thimble_refusal PrefixFile::compare(const CacheIdentity& identity) const {
  const KvFormat& format = identity.format;
  const auto ours = std::as_bytes(format.widths());
  const auto theirs = std::as_bytes(widths);
  if (model != identity.model) return THIMBLE_REFUSAL_OTHER_MODEL;
  if (kv_heads != format.kv_heads() || head_size != format.head_size() ||
      block_bytes != format.block_bytes() || state_bytes != identity.state_bytes ||
      state_format != identity.state_format ||
      !std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end())) {
    return THIMBLE_REFUSAL_OTHER_KV_FORMAT;
  }
  return arithmetic == identity.arithmetic ? THIMBLE_REFUSAL_NONE
                                           : THIMBLE_REFUSAL_OTHER_ARITHMETIC;
}

PrefixHead PrefixHead::make(const CacheIdentity& identity, uint32_t blocks, uint32_t checkpoints) {
  const KvFormat& format = identity.format;
  const auto widths = std::as_bytes(format.widths());
  const PrefixTable table{.arithmetic = identity.arithmetic,
                          .model = identity.model,
                          .block_bytes = format.block_bytes(),
                          .state_bytes = identity.state_bytes,
                          .state_format = identity.state_format,
                          .blocks = blocks,
                          .kv_heads = format.kv_heads(),
                          .head_size = format.head_size(),
                          .checkpoints = checkpoints};
  constexpr size_t kWidthsAt = sizeof table + sizeof(uint32_t);
  PrefixHead head{};
  static_assert(sizeof head.metadata >= round_up(kWidthsAt + sizeof(LayerWidths), kFileAlignment));
  store(head.metadata.data(), table);
  store(&head.metadata[sizeof table], static_cast<uint32_t>(widths.size()));
  std::copy(widths.begin(), widths.end(), &head.metadata[kWidthsAt]);
  head.header = make_header(
      kPrefixFile,
      std::span(head.metadata).first(round_up(kWidthsAt + widths.size(), kFileAlignment)),
      records_bytes(blocks + checkpoints) + blocks * table.block_bytes +
          checkpoints * table.state_bytes);
  return head;
}

}  // namespace thimble::core
