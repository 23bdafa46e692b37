#include "tools/hub/download.hpp"

#include <algorithm>
#include <cctype>

#include "tools/encoder/bert.hpp"
#include "tools/hub/http.hpp"
#include "tools/hub/hub_cache.hpp"
#include "tools/import/hf_model.hpp"
#include "tools/import/safetensors.hpp"
#include "tools/util/format.hpp"
#include "tools/util/json.hpp"
#include "tools/util/output.hpp"
#include "tools/util/progress.hpp"

namespace thimble::tools {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTemplateFile = "chat_template.jinja";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr size_t kLongestListing = size_t{16} << 20U;

// A 404 that the hub itself does not vouch for, as from a proxy or a mirror that is catching up.
struct DoubtfulAbsence : NetworkFailure {
  using NetworkFailure::NetworkFailure;
};

// The server sent something that cannot be the file.
struct WrongContent : NetworkFailure {
  using NetworkFailure::NetworkFailure;
};

// Safe as one part of a path or a URL.
bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= 128 && name[0] != '.' &&
         std::ranges::all_of(name, [](char c) {
           return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' ||
                  c == '.';
         });
}

enum class Patience : uint8_t { kOnce, kRetry };

class Repository {
 public:
  explicit Repository(std::string name) : name_(std::move(name)), cache_(settings_.cache, name_) {}

  [[nodiscard]] const HubCache& cache() const { return cache_; }
  [[nodiscard]] bool has_weights() const {
    return cache_.has(kWeightsFile) || cache_.has(kShardIndexFile);
  }

  // False if the repository surely has no such file.
  bool fetch(const std::string& file, Patience patience = Patience::kRetry) {
    if (cache_.has(file) && is_sound(file)) return true;
    if (cache_.is_surely_absent(file)) return false;
    const std::optional<HttpReply> remote = describe(file, patience);
    if (!remote) {
      cache_.mark_absent(file);
      return false;
    }
    if (cache_.commit().empty()) cache_.choose_commit(remote->commit);
    const Path blob = cache_.blob(remote->etag);
    if (!fs::exists(blob) || !has_hash(map_file(blob).bytes(), remote->etag)) {
      fs::create_directories(blob.parent_path());
      download(file, *remote, blob);
    }
    cache_.add(file, remote->etag);
    return true;
  }

  void require(const std::string& file) {
    if (!fetch(file)) fail(name_, " has no ", file, ", so it cannot be packed");
  }

 private:
  [[nodiscard]] std::string url(const std::string& file) const {
    const std::string& commit = cache_.commit();
    return join(settings_.endpoint, '/', name_, "/resolve/", commit.empty() ? "main" : commit, '/',
                file);
  }

  // A file that is not named by its hash is checked against the hub's, if that can be had.
  bool is_sound(const std::string& file) {
    std::string hash = cache_.claimed_hash(file);
    try {
      if (hash.empty()) hash = describe(file, Patience::kOnce).value_or(HttpReply()).etag;
      // No download made a plain file that the hub does not have, so it is the user's own.
      if (hash.empty() && !fs::is_symlink(cache_.snapshot() / file)) return true;
    } catch (const NetworkFailure&) {
      return true;
    }
    if (is_hash(hash) && has_hash(map_file(cache_.snapshot() / file).bytes(), hash)) return true;
    warn(join("the cached ", name_, '/', file, " does not match its hash, so it is fetched again"));
    return false;
  }

  // Nothing if the file is surely absent.
  [[nodiscard]] std::optional<HttpReply> describe(const std::string& file, Patience patience) {
    if (settings_.is_offline) {
      throw Unreachable(join(name_, ": ", file, " is not cached, and HF_HUB_OFFLINE is set"));
    }
    bool has_doubted = false;
    for (Retries retries;;) {
      try {
        return describe_once(file);
      } catch (const NetworkFailure& failure) {
        // Some mirrors say no more than 404 of every file that is absent.
        const bool doubts = dynamic_cast<const DoubtfulAbsence*>(&failure) != nullptr;
        const bool doubts_again = std::exchange(has_doubted, doubts) && doubts;
        if (patience == Patience::kOnce || doubts_again || !retries.wait_after(failure)) throw;
      }
    }
  }

  [[nodiscard]] std::optional<HttpReply> describe_once(const std::string& file) const {
    HttpReply remote = client_.head(url(file));
    if (remote.status == 404 && !cache_.commit().empty()) {
      if (remote.error_code == "EntryNotFound" || is_unlisted(file)) return std::nullopt;
      if (remote.error_code.empty()) {
        throw DoubtfulAbsence(join(url(file), ": HTTP 404, but the hub does not confirm that ",
                                   "the model has no such file"));
      }
    }
    if (remote.status != 200) refuse(file, remote);
    if (!is_hash(remote.etag) || (cache_.commit().empty() && !is_commit(remote.commit))) {
      fail(url(file), ": the answer has no commit or no ETag that is a hash, so it cannot be ",
           "verified. Is this network showing a sign-in page, or is HF_ENDPOINT wrong?");
    }
    return remote;
  }

  // True only if the hub lists the commit's files, and this is not among them.
  [[nodiscard]] bool is_unlisted(const std::string& file) const {
    try {
      std::string text;
      const HttpReply reply = client_.get(
          join(settings_.endpoint, "/api/models/", name_, "/revision/", cache_.commit()), 0,
          [&](uint64_t, std::span<const std::byte> bytes) {
            text.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
            if (text.size() > kLongestListing) fail("the listing is too long");
          });
      const JsonDocument listing(reply.status == 200 ? text : "{}", name_);
      const std::vector<JsonView> files = listing["siblings"].items();
      return !files.empty() && std::ranges::none_of(files, [&](const JsonView& entry) {
        return entry["rfilename"].string() == file;
      });
    } catch (const Failure&) {
      return false;
    }
  }

  [[noreturn]] void refuse(const std::string& file, const HttpReply& remote) const {
    const std::string& endpoint = settings_.endpoint;
    if (remote.error_code == "GatedRepo") {
      fail(name_, " is gated: accept its terms at ", endpoint, '/', name_,
           ", and set HF_TOKEN to a token of that account");
    }
    if (remote.error_code == "EntryNotFound")
      fail(name_, " has no ", file, ", so it cannot be packed");
    if (remote.status == 401 && settings_.token) {
      fail(endpoint, " refused the token in ", settings_.token_source, " for ", name_,
           " (HTTP 401). It may have expired; if not, check the model's spelling");
    }
    if (remote.status == 401) {
      fail(endpoint, " wants a token for ", name_, " (HTTP 401), as it does for a model that is ",
           "private or does not exist. Check its spelling, or set HF_TOKEN");
    }
    if (remote.status == 404) {
      fail(name_, " is neither a local path nor a model at ", endpoint,
           " (HTTP 404). Check its spelling; a private model needs HF_TOKEN");
    }
    fail(endpoint, " refused ", file, " of ", name_, " (HTTP ", remote.status, ")",
         remote.status == 403 ? ". Check its spelling, and that HF_TOKEN gives access to it" : "");
  }

  // What has arrived stays in a partial file, named after the content, for the next attempt or run.
  void download(const std::string& file, const HttpReply& remote, const Path& blob) const {
    OutputFile out(blob, posix::kCacheOutput, true);
    note(join("downloading ", name_, '/', file,
              remote.size ? " (" + byte_size(*remote.size) + ')' : ""));
    Progress progress("downloading " + file, remote.size.value_or(0));
    uint64_t furthest = out.size();
    bool was_wrong = false;
    for (Retries retries;;) {
      try {
        receive_rest(file, remote, out, progress);
        out.commit();
        return;
      } catch (const WrongContent&) {
        out.clear();
        if (std::exchange(was_wrong, true)) throw;
        furthest = 0;
      } catch (const NetworkFailure& failure) {
        if (out.size() > furthest) {
          furthest = out.size();
          retries = {};
        } else if (!retries.wait_after(failure)) {
          throw NetworkFailure(join(failure.what(), ". Run again to resume"));
        }
      }
    }
  }

  void receive_rest(const std::string& file, const HttpReply& remote, const OutputFile& out,
                    Progress& progress) const {
    const std::string wrong = file + " arrived damaged: it does not match its hash (" +
                              (remote.etag.size() == 64 ? "SHA-256" : "ETag") +
                              "). Is this network showing a sign-in page?";
    const uint64_t before = out.size();
    if (before == 0 || before < remote.size.value_or(UINT64_MAX)) {
      uint64_t end = before;
      const auto receive = [&](uint64_t offset, std::span<const std::byte> bytes) {
        if (offset > end || offset + bytes.size() > remote.size.value_or(UINT64_MAX)) {
          throw WrongContent(wrong);
        }
        out.write_at(offset, bytes);
        progress.set(end = offset + bytes.size());
      };
      const HttpReply reply = client_.get(url(file), before, receive);
      const bool is_past_end = reply.status == 416;
      if (reply.status == 404) throw NetworkFailure(url(file) + ": HTTP 404");
      if (reply.status / 100 != 2 && !is_past_end) refuse(file, reply);
      // A server may send less than the range asked for. One that says that it sent all did not.
      const bool claims_all = is_past_end || (!reply.is_range && reply.size);
      if (!claims_all && end < remote.size.value_or(0)) {
        throw NetworkFailure(file + " arrived cut short");
      }
    }
    if (!has_hash(out.map().bytes(), remote.etag)) throw WrongContent(wrong);
  }

  std::string name_;
  HubSettings settings_;
  HttpClient client_{settings_};
  HubCache cache_;
};

bool has_template_in_config(const Repository& source) {
  const Path config = source.cache().snapshot() / "tokenizer_config.json";
  return JsonDocument::read_if_present(config)["chat_template"].present();
}

// A model is not packed without a file that it may well have.
void fetch_optional(Repository& source, const std::string& name, const std::string& file) {
  const bool may_be_whole = source.has_weights() && !source.cache().has(file);
  try {
    try {
      source.fetch(file, may_be_whole ? Patience::kOnce : Patience::kRetry);
    } catch (const Unreachable&) {
      // Another program's download may be whole and yet not say which files do not exist.
      if (!may_be_whole) throw;
      note(join("offline, so taking it for now that ", name, " has no ", file));
    } catch (const NetworkFailure&) {
      if (!may_be_whole) throw;
      source.fetch(file);
    }
  } catch (const DoubtfulAbsence&) {
    if (file != kTemplateFile || !has_template_in_config(source)) throw;
  }
}

bool fetch_single_file(Repository& source) {
  try {
    return !source.cache().has(kShardIndexFile) && source.fetch(kWeightsFile);
  } catch (const DoubtfulAbsence&) {
    if (!source.fetch(kShardIndexFile)) throw;
    return false;
  }
}

}  // namespace

bool is_repository_name(std::string_view name) {
  const size_t slash = name.find('/');
  return slash != std::string_view::npos && is_plain_name(name.substr(0, slash)) &&
         is_plain_name(name.substr(slash + 1));
}

std::optional<Path> cached_snapshot(const std::string& repository) {
  const Repository source(repository);
  return source.has_weights() ? std::optional(source.cache().snapshot()) : std::nullopt;
}

Path download_model(const std::string& repository) {
  Repository source(repository);
  source.require("config.json");
  Path snapshot = source.cache().snapshot();
  const bool is_encoder = is_encoder_folder(snapshot);
  if (!is_encoder) check_hf_config(snapshot / "config.json");
  source.require("tokenizer.json");
  if (!is_encoder) source.require("tokenizer_config.json");
  for (const char* file : is_encoder ? kPoolingFiles : std::array{kGenerationFile, kTemplateFile})
    fetch_optional(source, repository, file);
  if (fetch_single_file(source)) return snapshot;
  if (!source.fetch(kShardIndexFile)) fail(repository, " has no safetensors weights");
  for (const std::string& shard : shard_names(snapshot / kShardIndexFile)) source.require(shard);
  return snapshot;
}

void fetch_missed_files(const std::string& repository) {
  Repository source(repository);
  const auto is_missed = [&](const char* file) {
    return !source.cache().has(file) && !source.cache().is_surely_absent(file);
  };
  try {
    if (is_encoder_folder(source.cache().snapshot())) {
      for (const char* file : kPoolingFiles) {
        if (is_missed(file)) source.fetch(file, Patience::kOnce);
      }
      return;
    }
    if (is_missed(kGenerationFile)) source.fetch(kGenerationFile, Patience::kOnce);
    if (is_missed(kTemplateFile) && !has_template_in_config(source)) {
      source.fetch(kTemplateFile, Patience::kOnce);
    }
  } catch (const Failure&) {  // NOLINT(bugprone-empty-catch): the next run asks again.
  }
}

}  // namespace thimble::tools
