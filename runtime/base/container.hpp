// What model, encoder, index and prefix files share. All is little-endian.
//
//   0        8         12               16           24         32            64
//   | magic | version | metadata bytes | data bytes | checksum | features    | FlatBuffer | data
//
// The metadata is zero-padded so that the data starts on a multiple of 64. The checksum covers the
// header and the metadata; the metadata holds, or leads to, the checksums of the data. Every
// version keeps this header and its checksum, so that a newer file is never taken for a damaged
// one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/base/status.hpp"

namespace thimble::core {

struct FileKind {
  std::array<char, 8> magic;
  uint32_t version;
  const char* wrong_kind;
  uint64_t known_features = 0;  // of the header's first word of them
};

// A prefix file has banded tiles.
inline constexpr uint64_t kBandsFeature = 1U << 8U;
// A model file has rotated weights.
inline constexpr uint64_t kRotationFeature = 1U << 9U;
// A model file uses one of the fields that model.fbs marks as "variant".
inline constexpr uint64_t kVariantFeature = 1U << 12U;
// A model file has per-layer embeddings, whose table ends its data.
inline constexpr uint64_t kPerLayerFeature = 1U << 13U;
// A model file has heads that are narrower than their tiles.
inline constexpr uint64_t kSmallHeadsFeature = 1U << 14U;

inline constexpr FileKind kModelFile = {
    {'T', 'H', 'I', 'M', 'B', 'L', 'E', 'M'},
    1,
    "this is not a Thimble model file",
    kRotationFeature | kVariantFeature | kPerLayerFeature | kSmallHeadsFeature};
inline constexpr FileKind kPrefixFile = {{'t', 'h', 'm', 'b', '-', 'p', 'f', 'x'},
                                         1,
                                         "this is not a Thimble prefix file",
                                         kBandsFeature};
inline constexpr FileKind kEncoderFile = {
    {'t', 'h', 'm', 'b', '-', 'e', 'n', 'c'}, 1, "this is not a Thimble encoder file"};
inline constexpr FileKind kIndexFile = {
    {'t', 'h', 'm', 'b', '-', 'i', 'd', 'x'}, 1, "this is not a Thimble index"};

struct FileHeader {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t metadata_bytes;
  uint64_t data_bytes;
  uint64_t checksum;
  // A bit for each addition that a reader must not ignore.
  std::array<uint64_t, 4> features;
};
static_assert(sizeof(FileHeader) == 64);

inline constexpr size_t kFileAlignment = 64;
// Weights have a checksum for each part of this size.
inline constexpr size_t kChecksumBytes = size_t{1} << 20U;

// The checksum of the part with this index, of which there must be one. The last may be shorter.
uint64_t part_checksum(std::span<const std::byte> data, size_t index);

struct Container {
  std::span<const std::byte> metadata;
  std::span<const std::byte> data;
  uint64_t checksum = 0;
};

// `metadata` includes its padding.
FileHeader make_header(const FileKind& kind, std::span<const std::byte> metadata,
                       uint64_t data_bytes, uint64_t features = 0);

// Bytes after the end of the data are ignored: a flash partition is larger than its file. A
// file that is cut short within its data is refused, but `container` then has what is left of it.
Status open_container(const FileKind& kind, std::span<const std::byte> file, Container& container);

}  // namespace thimble::core
