#include "tools/hub/hub_cache.hpp"

#include <openssl/evp.h>

#include <array>
#include <memory>

#include "tools/util/failure.hpp"
#include "tools/util/format.hpp"
#include "tools/util/output.hpp"

namespace thimble::tools {
namespace {

namespace fs = std::filesystem;

// The Python libraries look only at whether a mark exists.
constexpr std::string_view kSureMark = "EntryNotFound\n";
constexpr size_t kGitHashDigits = 40;

// Null if it is no hash.
const EVP_MD* algorithm_of(std::string_view etag) {
  if (etag.find_first_not_of("0123456789abcdef") != std::string_view::npos) return nullptr;
  if (etag.size() == kGitHashDigits) return EVP_sha1();
  if (etag.size() == 32) return EVP_md5();
  return etag.size() == 64 ? EVP_sha256() : nullptr;
}

std::string read_if_present(const Path& path) {
  return fs::is_regular_file(path) ? read_bytes(path) : "";
}

void write_in_folder(const Path& path, std::string_view content) {
  fs::create_directories(path.parent_path());
  write_file(path, posix::kCacheOutput, content);
}

// Its blob goes too, unless that is sound and so may serve another commit.
void remove_link(const Path& link, const Path& blobs) {
  if (fs::is_symlink(link)) {
    const std::string name = fs::read_symlink(link).filename().string();
    const Path blob = blobs / name;
    if (fs::is_regular_file(blob) && !(is_hash(name) && has_hash(map_file(blob).bytes(), name))) {
      fs::remove(blob);
    }
  }
  fs::remove(link);
}

}  // namespace

bool is_commit(std::string_view name) { return name.size() == kGitHashDigits && is_hash(name); }
bool is_hash(std::string_view etag) { return algorithm_of(etag) != nullptr; }

bool has_hash(std::span<const std::byte> content, std::string_view etag) {
  const std::string header =
      etag.size() == kGitHashDigits ? join("blob ", content.size(), '\0') : "";
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  if (!state || EVP_DigestInit(state.get(), algorithm_of(etag)) != 1 ||
      EVP_DigestUpdate(state.get(), header.data(), header.size()) != 1 ||
      EVP_DigestUpdate(state.get(), content.data(), content.size()) != 1 ||
      EVP_DigestFinal(state.get(), digest.data(), &size) != 1) {
    fail("OpenSSL could not compute a hash");
  }
  std::string text;
  for (const unsigned char byte : std::span(digest).first(size)) text += hex(byte, 2);
  return text == etag;
}

HubCache::HubCache(const Path& cache, const std::string& repository) {
  std::string folder = "models--" + repository;
  root_ = cache / folder.replace(folder.find('/'), 1, "--");
  commit_ = read_if_present(root_ / "refs" / "main").substr(0, kGitHashDigits);
  if (!is_commit(commit_)) commit_.clear();
}

bool HubCache::has(const std::string& file) const {
  return !commit_.empty() && fs::exists(snapshot() / file);
}

std::string HubCache::claimed_hash(const std::string& file) const {
  std::error_code not_a_link;
  std::string name = fs::read_symlink(snapshot() / file, not_a_link).filename().string();
  return is_hash(name) ? name : "";
}

// What a server that named no commit sent, such as a sign-in page, may lie under "main".
void HubCache::remove_uncommitted() const {
  const Path snapshot = root_ / "snapshots" / "main";
  std::error_code not_there;
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot, not_there)) {
    if (entry.is_symlink()) remove_link(entry.path(), root_ / "blobs");
  }
  fs::remove(snapshot, not_there);
  fs::remove_all(root_ / ".no_exist" / "main", not_there);
}

void HubCache::add(const std::string& file, const std::string& etag) const {
  const Path link = snapshot() / file;
  fs::create_directories(link.parent_path());
  remove_link(link, root_ / "blobs");
  std::error_code error;
  fs::create_symlink(blob(etag).lexically_relative(link.parent_path()), link, error);
  // Some file systems have no links.
  if (error && !has(file)) fs::rename(blob(etag), link);
  fs::remove(absence_mark(file));
  if (read_if_present(root_ / "refs" / "main") == commit_) return;
  write_in_folder(root_ / "refs" / "main", commit_);
  remove_uncommitted();
}

bool HubCache::is_surely_absent(const std::string& file) const {
  return !commit_.empty() && read_if_present(absence_mark(file)) == kSureMark;
}

void HubCache::mark_absent(const std::string& file) const {
  if (has(file)) remove_link(snapshot() / file, root_ / "blobs");
  try {
    write_in_folder(absence_mark(file), kSureMark);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
    // A cache that is read-only still serves, and the hub is asked again next time.
  }
}

}  // namespace thimble::tools
