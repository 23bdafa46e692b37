#include "runtime/base/container.hpp"

#include <algorithm>
#include <bit>

#include "codecs/checksum.hpp"
#include "codecs/numeric.hpp"

namespace thimble::core {
namespace {

uint64_t header_checksum(FileHeader header, std::span<const std::byte> metadata) {
  header.checksum = 0;
  return checksum(metadata, checksum_of(header));
}

// Tells a damaged file of this kind, which may be replaced, from someone's other file, which must
// not be. One with a wrong magic is ours only if its checksum is right for our magic.
bool is_of_kind(const FileKind& kind, std::span<const std::byte> file) {
  const auto start = file.first(std::min(file.size(), kind.magic.size()));
  if (std::equal(start.begin(), start.end(), std::as_bytes(std::span(kind.magic)).begin())) {
    return true;
  }
  if (file.size() < sizeof(FileHeader)) return false;
  auto header = load<FileHeader>(file.data());
  const auto rest = file.subspan(sizeof header);
  header.magic = kind.magic;
  return header.metadata_bytes <= rest.size() &&
         header_checksum(header, rest.first(header.metadata_bytes)) == header.checksum;
}

}  // namespace

uint64_t part_checksum(std::span<const std::byte> data, size_t index) {
  const auto rest = data.subspan(index * kChecksumBytes);
  return checksum(rest.first(std::min(rest.size(), kChecksumBytes)));
}

FileHeader make_header(const FileKind& kind, std::span<const std::byte> metadata,
                       uint64_t data_bytes, uint64_t features) {
  FileHeader header{kind.magic, kind.version, static_cast<uint32_t>(metadata.size()), data_bytes,
                    0,          {features}};
  header.checksum = header_checksum(header, metadata);
  return header;
}

Status open_container(const FileKind& kind, std::span<const std::byte> file, Container& container) {
  constexpr const char* kCut = "the file is cut short: its size in bytes is wrong";
  if (std::bit_cast<uintptr_t>(file.data()) % 8 != 0) {
    return invalid("a file must lie at an address that is a multiple of 8");
  }
  if (!is_of_kind(kind, file)) return {THIMBLE_WRONG_FILE, kind.wrong_kind};
  if (file.size() < sizeof(FileHeader))
    return {THIMBLE_DAMAGED, kCut, sizeof(FileHeader), file.size()};
  const auto header = load<FileHeader>(file.data());
  if (header.magic != kind.magic || header.metadata_bytes % kFileAlignment != 0 ||
      header.metadata_bytes >= 1U << 30U || header.data_bytes >= uint64_t{1} << 48U) {
    return damaged("the file's header is damaged");
  }
  const size_t data_offset = sizeof(FileHeader) + header.metadata_bytes;
  const Status cut{THIMBLE_DAMAGED, kCut, data_offset + header.data_bytes, file.size()};
  if (file.size() < data_offset) return cut;
  const auto metadata = file.subspan(sizeof(FileHeader), header.metadata_bytes);
  if (header_checksum(header, metadata) != header.checksum) {
    return damaged("the file is damaged: its metadata does not match its checksum");
  }
  if (header.version == 0) return damaged("the file's header is damaged");
  const decltype(header.features) known = {header.features[0] & kind.known_features};
  if (header.version > kind.version || header.features != known) {
    return {THIMBLE_UNSUPPORTED, "the file is from a newer version of Thimble"};
  }
  const auto data_bytes = std::min<uint64_t>(header.data_bytes, file.size() - data_offset);
  container = {metadata, file.subspan(data_offset, static_cast<size_t>(data_bytes)),
               header.checksum};
  return file.size() < cut.needed ? cut : Status{};
}

}  // namespace thimble::core
