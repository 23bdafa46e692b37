// Which existing files an output may take the place of: only an empty one, or an earlier output of
// the same kind.
#pragma once

#include <string>
#include <string_view>

#include "runtime/base/container.hpp"

namespace thimble::posix {

struct OutputKind {
  const char* name;
  std::string_view signature;  // what every such file starts with; empty if any file will do
  const core::FileKind* container = nullptr;
};

inline constexpr OutputKind kModelOutput = {
    "model file", {core::kModelFile.magic.data(), 8}, &core::kModelFile};
inline constexpr OutputKind kPrefixOutput = {
    "prefix file", {core::kPrefixFile.magic.data(), 8}, &core::kPrefixFile};
inline constexpr OutputKind kEncoderOutput = {
    "encoder file", {core::kEncoderFile.magic.data(), 8}, &core::kEncoderFile};
inline constexpr OutputKind kIndexOutput = {
    "index", {core::kIndexFile.magic.data(), 8}, &core::kIndexFile};
// For a folder in which every name is given by a program.
inline constexpr OutputKind kCacheOutput = {"cached file", {}};

// THIMBLE_WRONG_FILE if `path` is anything else, and THIMBLE_UNSUPPORTED if it is of this kind but
// from a newer version. A damaged file of this kind may be replaced.
core::Status check_replaceable(const std::string& path, const OutputKind& kind);

// Whether a file could be an unfinished output of this kind, whose start may not be written yet.
bool is_leftover(int descriptor, const OutputKind& kind);

}  // namespace thimble::posix
