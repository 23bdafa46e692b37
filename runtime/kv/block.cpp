#include "runtime/kv/block.hpp"

#include "codecs/checksum.hpp"

namespace thimble::core {

uint64_t CacheIdentity::fingerprint() const {
  const std::array<uint32_t, 3> numbers = {arithmetic, kv_heads, head_size};
  return checksum(std::as_bytes(format.widths()),
                  checksum_of(numbers, model ^ state_format ^ format.bands_hash()));
}

uint64_t block_checksum(const CacheIdentity& identity, const BlockRecord& record,
                        TileRegion<const std::byte> region, uint32_t number) {
  uint64_t sum = checksum(std::as_bytes(std::span(&record, 1)).subspan(sizeof record.checksum));
  if (number >= region.capacity) {
    // Inverted, so that it differs from the checksum of a block with no tiles.
    return checksum(region.state(number, identity.state_bytes), ~sum);
  }
  identity.format.for_each_tile([&](const TileFormat&, TileSlot slot) {
    sum = checksum({region.tile(slot, number), slot.bytes}, sum);
  });
  return sum;
}

}  // namespace thimble::core
