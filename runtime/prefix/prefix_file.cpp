#include "runtime/prefix/prefix_file.hpp"

#include <algorithm>

#include "prefix_generated.h"
#include "runtime/model/schema.hpp"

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
  uint32_t to_layer_kv_heads = 0;
  uint32_t to_widths = 4;
};
static_assert(sizeof(PrefixTable) == 96);

// Lists each layer's KV heads, if there is any need to. Returns how many bytes it added.
size_t list_kv_heads(const CacheIdentity& identity, size_t at, PrefixTable& table,
                     std::byte* metadata) {
  const KvFormat& format = identity.format;
  bool differ = false;
  for (uint32_t layer = 0; layer < format.layers(); ++layer) {
    differ |= format.tiles_in(layer) != 0 && format.tiles_in(layer) != identity.kv_heads;
  }
  if (!differ) return 0;
  table.vtable[0] += sizeof(uint16_t);
  table.vtable[12] = offsetof(PrefixTable, to_layer_kv_heads) - offsetof(PrefixTable, to_vtable);
  table.to_layer_kv_heads = static_cast<uint32_t>(at - offsetof(PrefixTable, to_layer_kv_heads));
  store(metadata + at, format.layers());
  for (uint32_t layer = 0; layer < format.layers(); ++layer) {
    store(metadata + at + sizeof(uint32_t) + layer * sizeof(uint16_t),
          static_cast<uint16_t>(format.tiles_in(layer)));
  }
  return sizeof(uint32_t) + format.layers() * sizeof(uint16_t);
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
  const uint64_t bands_at = states_at + stored.checkpoints() * stored.state_bytes();
  if ((stored.block_bytes() | stored.state_bytes() | count) >> 31U != 0 ||
      container.data.size() < bands_at) {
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
      view(stored.widths()),
      view(stored.layer_kv_heads()),
      {reinterpret_cast<const StoredRecord*>(container.data.data()), static_cast<size_t>(count)},
      {container.data.data() + records_bytes(count), blocks, container.data.data() + states_at},
      container.data.subspan(static_cast<size_t>(bands_at))};
  return {};
}

thimble_refusal PrefixFile::compare(const CacheIdentity& identity) const {
  const KvFormat& format = identity.format;
  const auto ours = std::as_bytes(format.widths());
  const auto theirs = std::as_bytes(widths);
  if (model != identity.model) return THIMBLE_REFUSAL_OTHER_MODEL;
  if (kv_heads != identity.kv_heads || head_size != identity.head_size ||
      block_bytes != format.block_bytes() || state_bytes != identity.state_bytes ||
      state_format != identity.state_format ||
      !std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end())) {
    return THIMBLE_REFUSAL_OTHER_KV_FORMAT;
  }
  const auto our_bands = std::as_bytes(format.bands());
  if (bands.size() < our_bands.size() ||
      !std::ranges::equal(our_bands, bands.first(our_bands.size()))) {
    // The bands have no checksum, but the fingerprint that a first block chains to covers them.
    const uint64_t fingerprint = identity.fingerprint();
    const bool was_made_with_ours = std::ranges::any_of(
        records, [&](const StoredRecord& stored) { return stored.block.parent == fingerprint; });
    return was_made_with_ours ? THIMBLE_REFUSAL_UNREADABLE_FILE : THIMBLE_REFUSAL_OTHER_KV_FORMAT;
  }
  return arithmetic == identity.arithmetic ? THIMBLE_REFUSAL_NONE
                                           : THIMBLE_REFUSAL_OTHER_ARITHMETIC;
}

PrefixHead PrefixHead::make(const CacheIdentity& identity, uint32_t blocks, uint32_t checkpoints) {
  const KvFormat& format = identity.format;
  const auto widths = std::as_bytes(format.widths());
  PrefixTable table{.arithmetic = identity.arithmetic,
                    .model = identity.model,
                    .block_bytes = format.block_bytes(),
                    .state_bytes = identity.state_bytes,
                    .state_format = identity.state_format,
                    .blocks = blocks,
                    .kv_heads = identity.kv_heads,
                    .head_size = identity.head_size,
                    .checkpoints = checkpoints};
  constexpr size_t kWidthsAt = sizeof table + sizeof(uint32_t);
  PrefixHead head{};
  size_t size = round_up(kWidthsAt + widths.size(), sizeof(uint32_t));
  size += list_kv_heads(identity, size, table, head.metadata.data());
  store(head.metadata.data(), table);
  store(&head.metadata[sizeof table], static_cast<uint32_t>(widths.size()));
  std::copy(widths.begin(), widths.end(), &head.metadata[kWidthsAt]);
  head.header =
      make_header(kPrefixFile, std::span(head.metadata).first(round_up(size, kFileAlignment)),
                  records_bytes(blocks + checkpoints) + blocks * table.block_bytes +
                      checkpoints * table.state_bytes + format.bands().size_bytes(),
                  format.bands().empty() ? 0 : kBandsFeature);
  return head;
}

}  // namespace thimble::core
