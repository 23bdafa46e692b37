#include "runtime/prefix/attach.hpp"

#include "runtime/prefix/prefix_file.hpp"

namespace thimble::core {
namespace {

Status explain(thimble_refusal refusal) {
  switch (refusal) {
    case THIMBLE_REFUSAL_UNREADABLE_FILE: return damaged("the prefix file's KV widths are damaged");
    case THIMBLE_REFUSAL_OTHER_MODEL:
      return {THIMBLE_MISMATCH, "the prefix file was made with another model"};
    case THIMBLE_REFUSAL_OTHER_KV_FORMAT:
      return {THIMBLE_MISMATCH, "the prefix file was made with other KV widths"};
    default:
      return {THIMBLE_MISMATCH,
              "the prefix file was made with another arithmetic: on another kind of backend (CPU, "
              "metal or xdna), or by another version"};
  }
}

}  // namespace

Status attach_file(BlockCache& cache, std::span<const std::byte> bytes) {
  cache.detach();
  if (bytes.empty()) return {};
  PrefixFile file;
  if (const Status status = file.open(bytes); !status.ok()) {
    cache.count_refusals(THIMBLE_REFUSAL_UNREADABLE_FILE, 1);
    return status;
  }
  const uint64_t records = file.records.size();
  if (const thimble_refusal refusal = file.compare(cache.identity());
      refusal != THIMBLE_REFUSAL_NONE) {
    cache.count_refusals(refusal, records);
    return explain(refusal);
  }
  if (const uint64_t most = cache.file().capacity(); records > most) {
    cache.count_refusals(THIMBLE_REFUSAL_UNREADABLE_FILE, records);
    return {THIMBLE_BUFFER_TOO_SMALL, "the prefix file holds more than the plan's file_tokens",
            records * kBlockTokens, most * kBlockTokens};
  }
  cache.attach(bytes.data(), file.records, file.tiles);
  return {};
}

}  // namespace thimble::core
