// One repository's folder in Hugging Face's cache, which the Python libraries share:
//
//   refs/main                 the commit
//   blobs/ETAG                a file's content, named by its hash
//   snapshots/COMMIT/FILE     a link to that
//   .no_exist/COMMIT/FILE     a mark that the commit has no such file
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tools/util/files.hpp"

namespace thimble::tools {

bool is_commit(std::string_view name);
// Whether an ETag is a hash that content can be checked against: SHA-256, Git's SHA-1, or MD5.
bool is_hash(std::string_view etag);
bool has_hash(std::span<const std::byte> content, std::string_view etag);

class HubCache {
 public:
  HubCache(const Path& cache, const std::string& repository);

  // Empty until one is known. One that is only chosen is stored with its first file.
  [[nodiscard]] const std::string& commit() const { return commit_; }
  void choose_commit(const std::string& commit) { commit_ = commit; }
  [[nodiscard]] Path snapshot() const { return root_ / "snapshots" / commit_; }
  [[nodiscard]] Path blob(const std::string& etag) const { return root_ / "blobs" / etag; }

  [[nodiscard]] bool has(const std::string& file) const;
  // The hash that a cached file is named by. Empty if it is not a link to one.
  [[nodiscard]] std::string claimed_hash(const std::string& file) const;
  // The blob has been verified.
  void add(const std::string& file, const std::string& etag) const;

  // Only a mark that this class wrote is sure. An empty one may have come of a passing fault.
  [[nodiscard]] bool is_surely_absent(const std::string& file) const;
  void mark_absent(const std::string& file) const;

 private:
  [[nodiscard]] Path absence_mark(const std::string& file) const {
    return root_ / ".no_exist" / commit_ / file;
  }
  void remove_uncommitted() const;

  Path root_;
  std::string commit_;
};

}  // namespace thimble::tools
