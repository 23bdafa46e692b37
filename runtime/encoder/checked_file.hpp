// What encoder and index files share: a FlatBuffer that has a checksum for each MiB of the data.
// The data is only numbers, so damage to it can make a result wrong, but nothing worse.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <span>

#include "runtime/base/container.hpp"
#include "runtime/base/file_changes.hpp"

namespace thimble::core {

class CheckedFile {
 public:
  template <typename Root>
  Status open(const FileKind& kind, std::span<const std::byte> bytes, const Root*& root) {
    *this = {};
    changes_at_open_ = count_file_changes(bytes.data());
    start_ = bytes.data();
    THIMBLE_TRY(open_container(kind, bytes, parts_));
    flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(parts_.metadata.data()),
                                   parts_.metadata.size());
    if (parts_.metadata.empty() || !verifier.VerifyBuffer<Root>(nullptr)) {
      return damaged("the file's metadata is malformed");
    }
    root = flatbuffers::GetRoot<Root>(parts_.metadata.data());
    checksums_ = reinterpret_cast<const std::byte*>(root->data_checksums()->Data());
    if (root->data_checksums()->size() == part_count()) return {};
    return damaged("the file has the wrong number of checksums");
  }

  [[nodiscard]] std::span<const std::byte> data() const { return parts_.data; }
  // Changes with any byte of the file.
  [[nodiscard]] uint64_t identity() const { return parts_.checksum; }

  [[nodiscard]] size_t part_count() const;
  Status verify_part(size_t index) const;
  Status verify_step();
  [[nodiscard]] bool verified() const { return verified_parts_ == part_count(); }

  // Calls read(), and succeeds only if the data was as it should be all that time. A mapped file
  // that has been written to is verified again first.
  template <typename Read>
  Status while_whole(Read read) const {
    if (!verified()) return invalid("the file is not verified");
    for (int attempt = 0; attempt < 3; ++attempt) {
      const uint64_t changes = count_file_changes(start_);
      for (size_t part = 0; changes != changes_at_open_ && part < part_count(); ++part) {
        THIMBLE_TRY(verify_part(part));
      }
      const Status status = read();
      if (count_file_changes(start_) == changes) return status;
    }
    return damaged("the file keeps changing while it is read");
  }

 private:
  const std::byte* start_ = nullptr;
  Container parts_;
  const std::byte* checksums_ = nullptr;  // need not be 8-byte aligned
  size_t verified_parts_ = 0;
  uint64_t changes_at_open_ = 0;
};

}  // namespace thimble::core
