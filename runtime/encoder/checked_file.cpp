#include "runtime/encoder/checked_file.hpp"

#include "codecs/numeric.hpp"

namespace thimble::core {

size_t CheckedFile::part_count() const { return ceil_div(data().size(), kChecksumBytes); }

Status CheckedFile::verify_part(size_t index) const {
  const auto expected = load<uint64_t>(checksums_ + index * sizeof(uint64_t));
  if (part_checksum(data(), index) == expected) return {};
  return damaged("the file is damaged: its data does not match its checksum");
}

Status CheckedFile::verify_step() {
  if (verified()) return {};
  THIMBLE_TRY(verify_part(verified_parts_));
  ++verified_parts_;
  return {};
}

}  // namespace thimble::core
